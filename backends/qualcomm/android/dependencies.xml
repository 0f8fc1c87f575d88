<?xml version="1.0" encoding="UTF-8"?>
<dependencies xmlns="http://maven.apache.org/POM/4.0.0">
  <dependency>
    <groupId>com.microsoft.onnxruntime</groupId>
    <artifactId>onnxruntime-android</artifactId>
    <version>1.29.0</version>
    <type>aar</type>
    <scope>runtime</scope>
  </dependency>
  <!-- The provider as a plugin. Microsoft's artifact of the same name lacks that library. -->
  <dependency>
    <groupId>com.qualcomm.qti</groupId>
    <artifactId>onnxruntime-android-qnn</artifactId>
    <version>2.7.0</version>
    <type>aar</type>
    <scope>runtime</scope>
  </dependency>
  <!-- QNN must be no older than the compiler in the wheel onnxruntime-qnn. -->
  <dependency>
    <groupId>com.qualcomm.qti</groupId>
    <artifactId>qnn-runtime</artifactId>
    <version>2.51.0</version>
    <type>aar</type>
    <scope>runtime</scope>
  </dependency>
</dependencies>

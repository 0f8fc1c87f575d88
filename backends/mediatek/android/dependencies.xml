<?xml version="1.0" encoding="UTF-8"?>
<dependencies xmlns="http://maven.apache.org/POM/4.0.0">
  <dependency>
    <groupId>com.google.ai.edge.litert</groupId>
    <artifactId>litert</artifactId>
    <version>2.4.0</version>
    <type>aar</type>
    <scope>runtime</scope>
  </dependency>
  <!-- The compiler plugin and the dispatch library, which must have LiteRT's version. -->
  <dependency>
    <groupId>com.google.ai.edge.litert</groupId>
    <artifactId>litert-npu-runtime-mediatek</artifactId>
    <version>2.4.0</version>
    <type>aar</type>
    <scope>runtime</scope>
  </dependency>
</dependencies>

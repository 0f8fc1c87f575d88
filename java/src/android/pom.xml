<?xml version="1.0" encoding="UTF-8"?>
<!-- tools/aar.py fills in the version, and adds each backend's android/dependencies.xml. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>depute</groupId>
  <artifactId>depute-android</artifactId>
  <version />
  <packaging>aar</packaging>
  <name>depute for Android</name>
  <description>Runs PyTorch models from .pte files</description>
  <licenses>
    <license>
      <name>Apache-2.0</name>
      <url>https://www.apache.org/licenses/LICENSE-2.0.txt</url>
    </license>
  </licenses>
  <dependencies />
</project>

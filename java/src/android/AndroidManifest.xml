<?xml version="1.0" encoding="utf-8"?>
<!-- tools/aar.py adds the entries of each backend's android/AndroidManifest.xml. -->
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="depute.android">
  <!-- The same as ANDROID_PLATFORM in CMakePresets.json. -->
  <uses-sdk android:minSdkVersion="28" />
  <application />
</manifest>

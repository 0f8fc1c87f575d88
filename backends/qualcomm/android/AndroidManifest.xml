<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android">
  <application>
    <!-- FastRPC, through which QNN reaches the HTP. -->
    <uses-native-library android:name="libcdsprpc.so" android:required="false" />
  </application>
</manifest>

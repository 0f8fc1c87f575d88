<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android">
  <instrumentation android:name=".Report" android:targetPackage="depute.example" />

  <application
      android:allowBackup="false"
      android:label="@string/app_name"
      android:theme="@android:style/Theme.DeviceDefault.NoActionBar">
    <activity android:name=".MainActivity" android:exported="true">
      <intent-filter>
        <action android:name="android.intent.action.MAIN" />
        <category android:name="android.intent.category.LAUNCHER" />
      </intent-filter>
    </activity>
    <!-- These keep their models and their work when the phone is turned. -->
    <activity android:name=".PhotoActivity" android:configChanges="orientation|screenSize" />
    <activity
        android:name=".ChatActivity"
        android:configChanges="orientation|screenSize"
        android:windowSoftInputMode="adjustResize" />
    <activity android:name=".BenchmarkActivity" android:configChanges="orientation|screenSize" />
  </application>
</manifest>

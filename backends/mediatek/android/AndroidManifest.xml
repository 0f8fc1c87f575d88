<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android">
  <application>
    <!-- LiteRT asks this library which version of NeuroPilot the phone has. -->
    <uses-native-library android:name="libneuron_sys_util.mtk.so" android:required="false" />
    <!-- It then tries the Neuron adapters. -->
    <uses-native-library android:name="libneuronusdk_adapter.mtk.so" android:required="false" />
    <uses-native-library android:name="libneuronusdk_adapter.9.mtk.so" android:required="false" />
    <uses-native-library android:name="libneuronusdk_adapter.so" android:required="false" />
    <uses-native-library android:name="libneuron_adapter_mgvi.so" android:required="false" />
    <uses-native-library android:name="libneuron_adapter.so" android:required="false" />
  </application>
</manifest>

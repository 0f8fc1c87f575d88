<?xml version="1.0" encoding="utf-8"?>
<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    android:layout_width="match_parent"
    android:layout_height="match_parent"
    android:fitsSystemWindows="true"
    android:gravity="center"
    android:orientation="vertical">
  <ImageView
      android:id="@+id/picture"
      android:layout_width="match_parent"
      android:layout_height="0dp"
      android:layout_weight="2"
      android:contentDescription="@string/photograph"
      android:visibility="gone" />
  <ScrollView
      android:id="@+id/scroll"
      android:layout_width="match_parent"
      android:layout_height="0dp"
      android:layout_weight="1">
    <TextView
        android:id="@+id/output"
        android:layout_width="match_parent"
        android:layout_height="wrap_content"
        android:padding="16dp" />
  </ScrollView>
  <EditText
      android:id="@+id/input"
      android:layout_width="match_parent"
      android:layout_height="wrap_content"
      android:hint="@string/message"
      android:inputType="textCapSentences"
      android:visibility="gone" />
  <Button
      android:id="@+id/action"
      android:layout_width="match_parent"
      android:layout_height="wrap_content" />
</LinearLayout>

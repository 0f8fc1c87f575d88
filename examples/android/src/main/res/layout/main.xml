<?xml version="1.0" encoding="utf-8"?>
<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    android:layout_width="match_parent"
    android:layout_height="match_parent"
    android:fitsSystemWindows="true"
    android:gravity="center"
    android:orientation="vertical">
  <Button
      android:id="@+id/photograph"
      android:layout_width="match_parent"
      android:layout_height="wrap_content"
      android:text="@string/photograph" />
  <Button
      android:id="@+id/chat"
      android:layout_width="match_parent"
      android:layout_height="wrap_content"
      android:text="@string/chat" />
  <Button
      android:id="@+id/benchmark"
      android:layout_width="match_parent"
      android:layout_height="wrap_content"
      android:text="@string/benchmark" />
</LinearLayout>

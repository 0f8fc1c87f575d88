# The native library finds these by name.
-keep class depute.Native { *; }
-keep class depute.Native$LogBridge { *; }
-keep class depute.Result$Builder { *; }

plugins { id("com.android.application") version "8.13.2" }

android {
    namespace = "depute.example"
    compileSdk = 36
    defaultConfig {
        minSdk = 31 // The AAR needs only 28, but an NPU's dependencies may need more.
        targetSdk = 36
        ndk { abiFilters += listOf("arm64-v8a", "x86_64") }
    }
    buildTypes {
        release {
            isMinifyEnabled = true
            proguardFiles(getDefaultProguardFile("proguard-android-optimize.txt"))
            signingConfig = signingConfigs.getByName("debug")
        }
    }
    // Weights hardly compress, and an uncompressed asset may be mapped in place.
    androidResources { noCompress += "pte" }
    // Only the NPUs need this: their libraries must be files on the phone.
    packaging { jniLibs.useLegacyPackaging = true }
}

dependencies { implementation("depute:depute-android:0.2.0") }

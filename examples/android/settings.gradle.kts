pluginManagement {
    repositories {
        google()
        mavenCentral()
    }
}

dependencyResolutionManagement {
    repositories {
        maven { url = uri("../../dist/maven") } // from `make aar`
        google()
        mavenCentral()
    }
}

rootProject.name = "depute-example"

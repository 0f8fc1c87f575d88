# XcodeGen makes the Xcode project from this file. prepare.sh runs it.
name: DeputeDemo
packages:
  DemoLogic:
    path: .
  Depute:
    path: ../../dist/Depute
targets:
  DeputeDemo:
    type: application
    platform: iOS
    deploymentTarget: "17.0"
    sources:
      - App
      - path: ../../build/ios-example/models
        buildPhase: resources
    dependencies:
      - package: DemoLogic
      - package: Depute
    settings:
      PRODUCT_BUNDLE_IDENTIFIER: org.example.DeputeDemo
      MARKETING_VERSION: "1.0"
      CURRENT_PROJECT_VERSION: 1
      GENERATE_INFOPLIST_FILE: true
      INFOPLIST_KEY_UILaunchScreen_Generation: true
      EXCLUDED_ARCHS: x86_64
      ASSETCATALOG_COMPILER_APPICON_NAME: ""
    scheme: {}

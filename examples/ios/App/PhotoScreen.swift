import DemoLogic
import Depute
import PhotosUI
import SwiftUI

@MainActor
struct PhotoScreen: View {
  @State private var choice: PhotosPickerItem?
  @State private var pipeline: Pipeline?
  @State private var analysis: PhotoAnalysis?
  @State private var problem: String?

  var body: some View {
    List {
      PhotosPicker("Choose a photograph", selection: $choice, matching: .images)
      if let problem { Text(problem).foregroundStyle(.red) }
      if let analysis {
        if let picture = analysis.picture.cgImage {
          Image(decorative: picture, scale: 1).resizable().scaledToFit()
        }
        ForEach(analysis.findings, id: \.self) { finding in
          LabeledContent(finding.label, value: String(format: "%.0f%%", finding.share * 100))
        }
      }
    }
    .task(id: choice) { await analyze() }
  }

  private func analyze() async {
    do {
      if pipeline == nil { pipeline = try await Pipeline.load(named: "photo") }
      guard let pipeline, let data = try await choice?.loadTransferable(type: Data.self) else {
        return
      }
      analysis = try await PhotoAnalysis(of: RGBImage(data: data, maxSide: 1024), by: pipeline)
      problem = nil
    } catch is CancellationError {
    } catch {
      problem = error.localizedDescription
    }
  }
}

extension RGBImage {
  fileprivate var cgImage: CGImage? {
    guard let provider = CGDataProvider(data: Data(pixels) as CFData) else { return nil }
    return CGImage(
      width: width, height: height, bitsPerComponent: 8, bitsPerPixel: 24, bytesPerRow: 3 * width,
      space: CGColorSpaceCreateDeviceRGB(),
      bitmapInfo: CGBitmapInfo(rawValue: CGImageAlphaInfo.none.rawValue), provider: provider,
      decode: nil, shouldInterpolate: true, intent: .defaultIntent)
  }
}

import Depute
import XCTest

final class ModuleTests: XCTestCase {
  func testANetworkGivesPyTorchsAnswer() throws {
    let expected = try Expected.read()
    let image = try Tensor(expected.image, shape: [2, 3, 8, 8])
    let module = try Module(contentsOf: file("net.pte"), options: .init(threads: 1))
    let logits = try module(image)
    XCTAssertEqual(try module(Tensor(shape: [4, 3, 8, 8])).shape, [4, 5])
    // The later run has not overwritten the first one's result.
    assertClose(try logits.scalars(), expected.logits)

    let apart = try Module(
      contentsOf: file("apart.pte"), options: .init(weights: file("apart.ptd")))
    assertClose(try apart(image).scalars(), expected.logits)
  }

  func testTasksShareAModuleFromABundle() async throws {
    let expected = try Expected.read()
    let bundle = try XCTUnwrap(Bundle(url: file("")))
    let module = try await Module.load(named: "net", in: bundle)
    let image = try Tensor(expected.image, shape: [2, 3, 8, 8])
    try await withThrowingTaskGroup(of: Tensor.self) { group in
      for _ in 0..<16 { group.addTask { try await module(image) } }
      for try await logits in group { assertClose(try logits.scalars(), expected.logits) }
    }
    await assertFails(.ioFailed, "no resource other.pte") {
      try await Module.load(named: "other", in: bundle)
    }
  }

  func testAMethodDescribesItself() throws {
    let module = try Module(contentsOf: file("net.pte"))
    let method = try XCTUnwrap(module.methods.first { $0.name == "forward" })
    guard case .tensor(.float32, [4, 3, 8, 8], [2, 3, 8, 8]) = method.inputs[0].kind,
      case .tensor(.float32, [4, 5], nil) = method.outputs[0].kind
    else { return XCTFail("\(method)") }
    XCTAssertEqual(method.inputs.map(\.name), ["input"])
    XCTAssert(module.alternative == 0 && module.skipped.isEmpty)
  }

  func testEveryKindOfValueAndState() throws {
    let module = try Module(contentsOf: file("kinds.pte"))
    let x = try Tensor([Float]([1, 2, 3]))
    let inputs: [Value] = [.tensor(x), .double(2.5), .string("fast"), .bool(true)]
    let results = try module.run(inputs)
    XCTAssertEqual(try results[1].tensor?.scalars(as: Float.self), [5, 7.5, 10])
    XCTAssertEqual(results[2...].map { "\($0)" }, ["int(3)", "null", "double(0.5)", "bool(true)"])
    XCTAssertEqual(try x.scalars(as: Float.self), [2, 3, 4], "the model mutates its input")
    XCTAssertEqual(try module.run(inputs)[0].tensor?.scalars(), [2])
    try module.reset()
    XCTAssertEqual(try module.run(inputs)[0].tensor?.scalars(), [1])
  }

  func testASeedRepeatsRandomNumbers() throws {
    let module = try Module(contentsOf: file("random.pte"))
    let draws = try [1, 2, 1].map { (seed: UInt64) in
      module.seed(seed)
      return try module(Tensor(shape: [3])).data
    }
    XCTAssert(draws[0] == draws[2] && draws[0] != draws[1])
  }

  func testCancellingATaskStopsOnlyItsOwnRun() async throws {
    let module = try await Module.load(file("count.pte"))
    for delay: UInt64 in [0, 100_000, 50_000_000] {
      let endless = Task { try await module(Tensor([1 << 40], shape: [])) }
      let next = Task { try await module(Tensor([100_000], shape: [])) }
      try await Task.sleep(nanoseconds: delay)
      endless.cancel()
      guard case .failure(is CancellationError) = await endless.result else {
        return XCTFail("it was not cancelled")
      }
      let count = try await next.value
      XCTAssertEqual(try count.scalars(), [100_000])
    }
  }

  func testErrorsKeepTheRuntimesMessage() async throws {
    let net = try file("net.pte")
    await assertFails(.ioFailed, "absent.pte") { try await Module.load(file("absent.pte")) }
    await assertFails(.invalidFile, "ET12") { try await Module.load(file("cat.ppm")) }
    await assertFails(.invalidArgument, "is not a file") {
      try await Module.load(URL(string: "data:,model")!)
    }
    await assertFails(.unsupported, "limit") {
      try await Module.load(net, options: .init(memoryLimit: 1))
    }
    await assertFails(.invalidArgument, "misspelt") {
      try await Module.load(net, options: .init(backends: ["xnnpack": ["misspelt": "1"]]))
    }
    let module = try await Module.load(net)
    await assertFails(.invalidArgument, "backward") { try await module.run([], method: "backward") }
    await assertFails(.invalidArgument, "9") { try await module(Tensor(shape: [9, 3, 8, 8])) }
  }

  func testCoreMLRunsWhereItExists() async throws {
    let url = try file("coreml_v1.pte")
    #if canImport(CoreML)
      let module = try await Module.load(url)
      for expected: [Float] in [[4, 6], [6, 8]] {
        let result = try await module(Tensor([Float]([1, 1])))
        XCTAssertEqual(try result.scalars(), expected)
      }
    #else
      await assertFails(.unavailable, "only on Apple") { try await Module.load(url) }
    #endif
  }

  func testTheCAPIComesWithTheSameImport() {
    XCTAssertEqual(depute_dtype_size(depute_dtype(DEPUTE_FLOAT64)), 8)
  }
}

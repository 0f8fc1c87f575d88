import Foundation

#if canImport(Darwin)
  /// The process's physical footprint, which is what iOS limits. It leaves out mapped files.
  func memoryInUse() -> Int {
    var info = task_vm_info_data_t()
    let words = MemoryLayout.size(ofValue: info) / MemoryLayout<integer_t>.size
    var count = mach_msg_type_number_t(words)
    let status = withUnsafeMutablePointer(to: &info) { pointer in
      pointer.withMemoryRebound(to: integer_t.self, capacity: words) {
        task_info(mach_task_self_, task_flavor_t(TASK_VM_INFO), $0, &count)
      }
    }
    return status == KERN_SUCCESS ? Int(info.phys_footprint) : 0
  }
#else
  /// The process's resident memory.
  func memoryInUse() -> Int {
    let text = try? String(contentsOfFile: "/proc/self/statm", encoding: .ascii)
    let pages = text?.split(separator: " ").dropFirst().first.flatMap { Int($0) }
    return (pages ?? 0) * sysconf(Int32(_SC_PAGESIZE))
  }
#endif

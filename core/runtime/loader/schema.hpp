// The FlatBuffer field indices and union tags of the .pte and .ptd formats, as far as the runtime
// reads them. depute/format/schema.py has the whole schema.
#pragma once

namespace depute::schema {

// clang-format off
namespace program { enum { kVersion, kPlans, kConstantBuffers, kInlineBlobs, kSegments, kConstants, kMutableData, kNamedData }; }
namespace weights { enum { kVersion, kSegments, kNamedData }; }
namespace segment { enum { kOffset, kSize }; }
namespace offsets { enum { kSegment, kOffsets }; }
namespace named { enum { kKey, kSegment }; }
namespace plan { enum { kName, kContainers, kValues, kInputs, kOutputs, kChains, kOperators, kDelegates, kArenaSizes }; }
namespace chain { enum { kInputs, kOutputs, kInstructions }; }
namespace tensor { enum { kType, kStorageOffset, kSizes, kDimOrder, kRequiresGrad, kData, kAllocation, kLayout, kDynamism, kExtra }; }
namespace allocation { enum { kArena, kOffsetLow, kOffsetHigh }; }
namespace extra { enum { kMutableSegment, kName, kExternal }; }
namespace op { enum { kName, kOverload }; }
namespace delegate { enum { kId, kBlob, kSpecs }; }
namespace blob { enum { kInSegment, kIndex }; }
namespace spec { enum { kKey, kValue }; }

// `choice` is a table that wraps one union. `value` and `instruction` are the unions' tags.
namespace choice { enum { kTag, kValue }; }
namespace value { enum { kNull = 1, kInt, kBool, kDouble, kTensor, kString, kIntList, kDoubleList, kBoolList, kTensorList, kOptionalTensorList }; }
namespace instruction { enum { kKernel = 1, kDelegate, kMove, kJumpFalse, kFree }; }

// depute's metadata, which is a FlatBuffer in the file's named data (depute/format/metadata.py).
namespace metadata { enum { kWriter, kMethods }; }
namespace method { enum { kName, kInputs, kGuards, kOrigins, kNesting, kOutputs }; }
namespace input { enum { kName, kMinSizes, kWritten, kVaries, kDimOrder }; }
namespace guard { enum { kText, kCode, kRequirement, kSource }; }
// clang-format on

constexpr char kMetadataKey[] = "depute.metadata";
// Each checksum is a little-endian uint32: the CRC-32 of all the other bytes of its file.
constexpr char kChecksumKey[] = "depute.checksum";
constexpr char kWeightsChecksumKey[] = "depute.weights_checksum";
constexpr char kOutputCountKey[] = "depute.output_count";
// A file may hold several alternatives: the same model lowered for different backends. In a plan's
// name, such as "forward#1", this separates the method's name from the alternative's index.
constexpr char kAlternativeMark = '#';
// The arena of the mutable buffers, which methods share.
constexpr unsigned kStateArena = 2;

}  // namespace depute::schema

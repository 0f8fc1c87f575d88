// The positions of the fields that the runtime reads. depute/format/schema.py has the whole schema.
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

// A table that holds one union, and the tags of the two unions.
namespace choice { enum { kTag, kValue }; }
namespace value { enum { kNull = 1, kInt, kBool, kDouble, kTensor, kString, kIntList, kDoubleList, kBoolList, kTensorList, kOptionalTensorList }; }
namespace instruction { enum { kKernel = 1, kDelegate, kMove, kJumpFalse, kFree }; }

// Our own, in named data: depute/format/metadata.py.
namespace metadata { enum { kWriter, kMethods }; }
namespace method { enum { kName, kInputs, kConditions, kOrigins, kNesting }; }
namespace input { enum { kName, kMinSizes, kWritten, kVaries }; }
namespace condition { enum { kText, kCode, kRequirement, kSource }; }
// clang-format on

constexpr char kMetadataKey[] = "depute.metadata";
// Each is a little-endian uint32: the CRC-32 of all the other bytes of the .pte, or the .ptd, file.
constexpr char kChecksumKey[] = "depute.checksum";
constexpr char kWeightsChecksumKey[] = "depute.weights_checksum";
constexpr char kOutputCountKey[] = "depute.output_count";
// Between a method's name and the number of the alternative that it belongs to.
constexpr char kAlternativeMark = '#';
// The arena of the mutable buffers, which methods share.
constexpr unsigned kStateArena = 2;

}  // namespace depute::schema

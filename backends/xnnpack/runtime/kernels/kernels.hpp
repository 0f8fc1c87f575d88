// Factories for our own operators. Each returns null for a node that it does not support.
#pragma once

#include "operator.hpp"

namespace depute::xnnpack {

std::unique_ptr<Operator> make_column_sum(Session&, const Graph&, const Node&);
std::unique_ptr<Operator> make_data_movement(Session&, const Graph&, const Node&);
std::unique_ptr<Operator> make_depthwise(Session&, const Graph&, const Node&);
std::unique_ptr<Operator> make_small_groups(Session&, const Graph&, const Node&);
std::unique_ptr<Operator> make_f32_gemm(Session&, const Graph&, const Node&);
std::unique_ptr<Operator> make_quantized_gemm(Session&, const Graph&, const Node&);
std::unique_ptr<Operator> make_group_norm(Session&, const Graph&, const Node&);
std::unique_ptr<Operator> make_unary_rows(Session&, const Graph&, const Node&);
std::unique_ptr<Operator> make_special_value_safe(Session&, const Graph&, const Node&);

// For any node whose output has the same bytes as its input. This never returns null.
std::unique_ptr<Operator> make_alias(Session&, const Graph&, const Node&);

}  // namespace depute::xnnpack

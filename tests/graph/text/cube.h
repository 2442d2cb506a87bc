// A small graph with a loop.

#ifndef TESTS_GRAPH_TEXT_CUBE_H_
#define TESTS_GRAPH_TEXT_CUBE_H_

#include <string>

namespace loopgrad::internal {

// y is x cubed, by two trips of v *= x. With a negative n the loop takes 2^64 trips.
inline const std::string kCube = R"(
  node { name: "x" op: "Placeholder"
         attr { key: "dtype" value { type: DT_DOUBLE } } attr { key: "shape" value { shape { dim { size: 2 } } } } }
  node { name: "n" op: "Const" attr { key: "dtype" value { type: DT_INT64 } }
         attr { key: "value" value { tensor { dtype: DT_INT64 tensor_shape {} int64_val: 2 } } } }
  node { name: "loop" op: "StatelessWhile" input: ["n", "x", "x"]
         attr { key: "T" value { list { type: [DT_INT64, DT_DOUBLE, DT_DOUBLE] } } }
         attr { key: "cond" value { func { name: "more" } } } attr { key: "body" value { func { name: "step" } } } }
  node { name: "y" op: "Identity" input: "loop:1" }
  library {
    function {
      signature { name: "more" input_arg { name: "i" type: DT_INT64 } input_arg { name: "v" type: DT_DOUBLE }
                  input_arg { name: "k" type: DT_DOUBLE } output_arg { name: "go" type: DT_BOOL } }
      node_def { name: "zero" op: "Const" attr { key: "dtype" value { type: DT_INT64 } }
                 attr { key: "value" value { tensor { dtype: DT_INT64 tensor_shape {} int64_val: 0 } } } }
      node_def { name: "left" op: "NotEqual" input: ["i", "zero:output:0"] }
      ret { key: "go" value: "left:z:0" }
    }
    function {
      signature { name: "step" input_arg { name: "i" type: DT_INT64 } input_arg { name: "v" type: DT_DOUBLE }
                  input_arg { name: "k" type: DT_DOUBLE } output_arg { name: "i_out" type: DT_INT64 }
                  output_arg { name: "v_out" type: DT_DOUBLE } output_arg { name: "k_out" type: DT_DOUBLE } }
      node_def { name: "one" op: "Const" attr { key: "dtype" value { type: DT_INT64 } }
                 attr { key: "value" value { tensor { dtype: DT_INT64 tensor_shape {} int64_val: 1 } } } }
      node_def { name: "next" op: "Sub" input: ["i", "one:output:0"] }
      node_def { name: "product" op: "Mul" input: ["v", "k"] }
      ret { key: "i_out" value: "next:z:0" } ret { key: "v_out" value: "product:z:0" } ret { key: "k_out" value: "k" }
    }
  }
)";

}  // namespace loopgrad::internal

#endif  // TESTS_GRAPH_TEXT_CUBE_H_

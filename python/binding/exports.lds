/* Nothing else is seen from outside, where TensorFlow may have libraries of the same names. */
{
  global: PyInit__core;
  local: *;
};

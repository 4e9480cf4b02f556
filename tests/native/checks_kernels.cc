// These fit any declaration, and only tell that they were reached.
#include <stdexcept>

template <typename... Types, typename... Parameters>
void usual(Parameters...) {
  throw std::runtime_error("reached");
}

template <typename... Types, typename... Parameters>
void special(Parameters...) {
  throw std::runtime_error("reached");
}

// A library that ends its program with an exception that nobody catches.
#include <stdexcept>

extern "C" void give_up() { throw std::runtime_error("no memory"); }

// A kernel's geometry is an argument, unless the plan had it compiled in (Variant.fixing). Index
// arithmetic then folds into constants, and short loops unroll whole. A kernel starts with
//   GEOMETRY(Type) g = FIXED_OR(argument);
#pragma once

#ifdef FIXED_GEOMETRY
constexpr bool kFixedGeometry = true;
// Static, so that lambdas see the values early enough to unroll. Not a reference, since NVRTC 13.0
// reads zeros through a constexpr reference to a temporary.
#define GEOMETRY(...) static constexpr __VA_ARGS__
#define FIXED_OR(argument) FIXED_GEOMETRY
#define UNROLL_IF_FIXED _Pragma("unroll")
#define LAUNCH_BOUNDS(...) __launch_bounds__(FIXED_THREADS, FIXED_RESIDENT_BLOCKS)
#else
constexpr bool kFixedGeometry = false;
#define GEOMETRY(...) const __VA_ARGS__&
#define FIXED_OR(argument) argument
#define UNROLL_IF_FIXED _Pragma("unroll 1")
#define LAUNCH_BOUNDS(...) __launch_bounds__((__VA_ARGS__), 1)
#endif

// A kernel's geometry is an argument, unless the plan had it compiled in (Variant.fixing). Index
// arithmetic then folds into constants, and short loops can unroll whole.
#pragma once

#ifdef FIXED_GEOMETRY
constexpr bool kFixedGeometry = true;
#define UNROLL_IF_FIXED _Pragma("unroll")
#define GEOMETRY(Type, argument) (Type FIXED_GEOMETRY)
#define CONSTANT static constexpr const  // lambdas then see the values, and not a reference
#define LAUNCH_BOUNDS(...) __launch_bounds__(FIXED_THREADS, FIXED_RESIDENT_BLOCKS)
#else
constexpr bool kFixedGeometry = false;
#define UNROLL_IF_FIXED _Pragma("unroll 1")
#define GEOMETRY(Type, argument) (argument)
#define CONSTANT const
#define LAUNCH_BOUNDS(...) __launch_bounds__((__VA_ARGS__), 1)
#endif

// Has the compiler describe a kernel's parameters, as data that signature.py reads back.
// This follows the user's source, so its names end in `_` to keep clear of macros such as T and N.
namespace megnb_types {

struct Parameter_ {
  int size_, is_pointer_, is_const_;
  // The numbers that it is made of, or points to: NumPy's letter for their kind, and their size.
  // 'E' is bfloat16, 'c' is plain char, and 'V' is void or a struct of unknown members.
  int kind_, item_size_;
};

template <int Count_>
struct Parameters_ {
  Parameter_ each_[Count_ + 1];  // ends with zeros, as an array cannot be empty
};

template <class T_>
__device__ constexpr int kind_of_() {
  if constexpr (__is_class(T_) || __is_union(T_)) {
    return 'V';
  } else if constexpr (__is_enum(T_)) {
    return 'i';
  } else {
    return T_(0.5) != T_(0) ? 'f' : T_(-1) < T_(0) ? 'i' : 'u';
  }
}

template <int Kind_, int Size_>
struct Known_ {
  static constexpr int kind_ = Kind_, size_ = Size_;
  static constexpr bool is_const_ = false;
};

// clang-format off
template <class T_> struct Item_ : Known_<kind_of_<T_>(), sizeof(T_)> {};
template <class T_> struct Item_<const T_> : Item_<T_> { static constexpr bool is_const_ = true; };
template <class T_> struct Item_<volatile T_> : Item_<T_> {};
template <class T_> struct Item_<const volatile T_> : Item_<const T_> {};
template <class T_, size_t N_> struct Item_<T_[N_]> : Item_<T_> {};
template <class T_, size_t N_> struct Item_<const T_[N_]> : Item_<const T_> {};
template <class T_> struct Item_<T_*> : Known_<'u', 8> {};
template <> struct Item_<void> : Known_<'V', 1> {};
template <> struct Item_<char> : Known_<'c', 1> {};
template <> struct Item_<bool> : Known_<'b', 1> {};
template <> struct Item_<float2> : Item_<float> {};
template <> struct Item_<float3> : Item_<float> {};
template <> struct Item_<float4> : Item_<float> {};
template <> struct Item_<double2> : Item_<double> {};
template <> struct Item_<double3> : Item_<double> {};
#ifdef __CUDA_FP16_TYPES_EXIST__
template <> struct Item_<__half> : Known_<'f', 2> {};
template <> struct Item_<__half2> : Item_<__half> {};
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
template <> struct Item_<__nv_bfloat16> : Known_<'E', 2> {};
template <> struct Item_<__nv_bfloat162> : Item_<__nv_bfloat16> {};
#endif
// clang-format on

template <class T_>
struct Describe_ {
  static constexpr Parameter_ value_ = {sizeof(T_), false, false, Item_<T_>::kind_,
                                        Item_<T_>::size_};
};
template <class T_>
struct Describe_<T_*> {
  static constexpr Parameter_ value_ = {8, true, Item_<T_>::is_const_, Item_<T_>::kind_,
                                        Item_<T_>::size_};
};

template <class Kernel_>
struct Of_;
template <class... Types_>
struct Of_<void (*)(Types_...)> {
  static constexpr Parameters_<sizeof...(Types_)> value_ = {{Describe_<Types_>::value_...}};
};

}  // namespace megnb_types

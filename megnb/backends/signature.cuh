// Has the compiler describe a kernel's parameters, as data that signature.py reads back.
namespace megnb_signature {

struct Parameter {
  int size, is_pointer, is_const;
  // The numbers that it is made of, or points to: NumPy's letter for their kind, and their size.
  // 'E' is bfloat16, 'c' is plain char, and 'V' is void or a struct of unknown members.
  int kind, item_size;
};

template <int Count>
struct Parameters {
  Parameter each[Count + 1];  // ends with zeros, as an array cannot be empty
};

template <class T>
struct Item {
  __device__ static constexpr int kind() {
    if constexpr (__is_class(T) || __is_union(T)) {
      return 'V';
    } else if constexpr (__is_enum(T)) {
      return 'i';
    } else {
      return T(0.5) != T(0) ? 'f' : T(-1) < T(0) ? 'i' : 'u';
    }
  }
  static constexpr int kKind = kind(), kSize = sizeof(T);
};

template <int Kind, int Size>
struct Known {
  static constexpr int kKind = Kind, kSize = Size;
};

// clang-format off
template <class T> struct Item<const T> : Item<T> {};
template <class T> struct Item<volatile T> : Item<T> {};
template <class T> struct Item<const volatile T> : Item<T> {};
template <class T> struct Item<T*> : Known<'u', 8> {};
template <> struct Item<void> : Known<'V', 1> {};
template <> struct Item<char> : Known<'c', 1> {};
template <> struct Item<bool> : Known<'b', 1> {};
#define MEGNB_VECTORS_OF(name)                                 \
  template <> struct Item<name##2> : Item<decltype(name##2::x)> {}; \
  template <> struct Item<name##3> : Item<name##2> {};
MEGNB_VECTORS_OF(float) MEGNB_VECTORS_OF(double)
template <> struct Item<float4> : Item<float> {};
#ifdef __CUDA_FP16_TYPES_EXIST__
template <> struct Item<__half> : Known<'f', 2> {};
template <> struct Item<__half2> : Item<__half> {};
#endif
#ifdef __CUDA_BF16_TYPES_EXIST__
template <> struct Item<__nv_bfloat16> : Known<'E', 2> {};
template <> struct Item<__nv_bfloat162> : Item<__nv_bfloat16> {};
#endif

template <class T> struct Pointee : Item<T> { static constexpr bool kConst = false; };
template <class T> struct Pointee<const T> : Pointee<T> { static constexpr bool kConst = true; };
template <class T, size_t N> struct Pointee<T[N]> : Pointee<T> {};
template <class T, size_t N> struct Pointee<const T[N]> : Pointee<const T> {};
// clang-format on

template <class T>
struct Describe {
  static constexpr Parameter kValue = {sizeof(T), false, false, Item<T>::kKind, Item<T>::kSize};
};
template <class T>
struct Describe<T*> {
  static constexpr Parameter kValue = {8, true, Pointee<T>::kConst, Pointee<T>::kKind,
                                       Pointee<T>::kSize};
};

template <class Kernel>
struct Of;
template <class... Types>
struct Of<void (*)(Types...)> {
  static constexpr Parameters<sizeof...(Types)> kValue = {{Describe<Types>::kValue...}};
};

}  // namespace megnb_signature

// The most used of CUDA's named constants.
#pragma once

#define CUDART_INF __builtin_inf()
#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN __builtin_nan("")
#define CUDART_NAN_F __builtin_nanf("")
#define CUDART_MAX_NORMAL_F 0x1.fffffep127f
#define CUDART_PI megnb_host::kPi
#define CUDART_PI_F float(CUDART_PI)

# Small enough to emulate, from a few kilobytes to about a megabyte.
- {name: local-tiny, family: local, src: [2, 3, 6, 6], out_channels: 4, window: 3}
- {name: local-single, family: local, src: [1, 8, 12, 12], out_channels: 16, window: 3, pad: 1}
- {name: local-strided, family: local, src: [8, 4, 13, 11], out_channels: 8, window: [5, 3], stride: 2, dtypes: [float32, float16]}
- {name: local-batch, family: local, src: [32, 8, 6, 6], out_channels: 16, window: 3}

- {name: group-tiny, family: group_local, src: [2, 4, 5, 5], out_channels: 6, window: 3, groups: 2}
- {name: group-single, family: group_local, src: [1, 32, 6, 6], out_channels: 32, window: 3, pad: 1, groups: 4}
- {name: group-strided, family: group_local, src: [8, 12, 9, 7], out_channels: 24, window: [3, 2], stride: 2, groups: 3, dtypes: [float32, float16]}
- {name: group-batch, family: group_local, src: [32, 16, 5, 5], out_channels: 16, window: 3, groups: 2}

- {name: neibs-tiny, family: images2neibs, src: [1, 2, 12, 10], window: 3}
- {name: neibs-dilated, family: images2neibs, src: [2, 3, 31, 28], window: [4, 3], pad: 1, stride: 2, dilate: 2}
- {name: neibs-padded, family: images2neibs, src: [2, 8, 32, 32], window: 3, pad: 1, dtypes: [float32, float16]}
- {name: neibs-tiles, family: images2neibs, src: [4, 3, 96, 96], window: 8, stride: 8}

- {name: flip-tiny, family: flip, src: [2, 9, 8, 3], vertical: true, horizontal: true, dtypes: [int32]}
- {name: flip-rows, family: flip, src: [3, 51, 49, 1], vertical: true, dtypes: [float32, float16]}
- {name: flip-photo, family: flip, src: [2, 120, 160, 3], horizontal: true, dtypes: [uint8]}
- {name: flip-batch, family: flip, src: [16, 56, 56, 3], horizontal: true}

- {name: lsq-tiny, family: lsq, src: [2, 8, 6, 6], qmin: -8, qmax: 7}
- {name: lsq-rows, family: lsq, src: [64, 160], per_channel: true, qmin: -8, qmax: 7}
- {name: lsq-sliced, family: lsq, src: [4, 32, 14, 14], batch_step: 2, qmin: -127, qmax: 127}
- {name: lsq-batch, family: lsq, src: [8, 32, 20, 20], qmin: -127, qmax: 127, dtypes: [float32, float16]}

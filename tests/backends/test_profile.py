import numpy as np

import megnb

SOURCE = """__global__ void turn(const float* x, float* y) {
  __shared__ float tile[32][32 + PAD];
  tile[threadIdx.x][0] = x[32 * threadIdx.x];
  __syncthreads();
  if (threadIdx.x < 8) y[threadIdx.x] = tile[threadIdx.x][0] * (1 << 2);  // <b>
}"""
X = np.ones(1028, np.float32)


def profile(pad=0, x=X):
    return megnb.Kernel(SOURCE, "turn", {"PAD": pad}).profile(1, 32, (x, np.zeros(8, np.float32)))


def test_counts_go_to_their_lines():
    lines = profile().to_frame().set_index("line")
    assert lines.loc[3, "source"] == "tile[threadIdx.x][0] = x[32 * threadIdx.x];"
    assert lines.loc[3, ["global_load_requests", "global_load_sectors"]].tolist() == [1, 32]
    assert lines.loc[3, ["shared_store_wavefronts", "shared_store_bank_conflicts"]].tolist() == [
        32,
        31,
    ]
    assert lines.loc[5, ["global_store_sectors", "divergent_branches"]].tolist() == [1, 1]
    assert profile(pad=1).totals["shared_store_bank_conflicts"] == 0


def test_the_worst_lines_are_explained_and_the_source_stays_text():
    assert "32 sectors a request, where 4 would do" in repr(profile())
    assert "one bank" in repr(profile())
    assert "one bank" not in repr(profile(pad=1))
    assert "// &lt;b&gt;" in profile()._repr_html_()


def test_an_array_counts_as_aligned_and_a_view_by_its_offset():
    copy = megnb.Kernel(
        "__global__ void k(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }", "k"
    )
    for x in [np.ones(40 + extra, np.float32) for extra in range(8)]:
        counts = (copy.profile(1, 32, (x[i:], X.copy())).totals for i in (0, 1, 4, 8))
        assert [totals["global_load_sectors"] for totals in counts] == [4, 5, 5, 4]


def test_an_operator_is_profiled_over_its_launches():
    src = np.ones((2, 8, 16, 1), np.float32)
    result = megnb.flip.profile(src, horizontal=True, algo="naive")
    assert result.totals["global_store_sectors"] == src.nbytes // 32
    assert "flip/naive.cu" in result.to_frame()["file"].tolist()


def test_a_function_of_the_maths_library_counts_for_the_line_that_calls_it():
    source = """__global__ void k(double* y) {
      const double v = y[threadIdx.x];
      y[threadIdx.x] = pow(v, v);
    }"""
    profile = megnb.Kernel(source, "k").profile(1, 32, (np.full(32, 1.5),))
    counts = profile.to_frame().set_index("line")["instructions"]
    assert set(counts.index) <= {1, 2, 3, 4}
    assert counts[3] > 100

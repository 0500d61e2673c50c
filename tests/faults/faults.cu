// Common bugs of CUDA C++ programs, each among innocent kernels. table.py describes the protocol.

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "scene.cuh"

namespace {

using Words = std::vector<std::string>;
constexpr int count = Scene::count;
constexpr int threads = Scene::threads;
constexpr int blocks = Scene::blocks;

Bug bad_id(Scene& scene, decltype(look_up_ids)* kernel, const char* name, int id, const Words& words) {
  int* ids = scene.allocate<int>(count);
  return {
      .guilty = name,
      .words = words,
      .launch = [=, &scene](
                    bool) { kernel<<<blocks, threads, 0, scene.stream>>>(ids, scene.in, scene.out, count); },
      .spoil = [=] { must_succeed(cudaMemcpy(ids + 300'007, &id, sizeof id, cudaMemcpyHostToDevice)); },
  };
}

Words assert_at(int line) { return {"assert", "kernels.cuh:" + std::to_string(line), "block", "thread"}; }

Bug assert_in_kernel(Scene& scene) {
  return bad_id(scene, look_up_ids, "look_up_ids", count, assert_at(look_up_line));
}
Bug assert_in_function(Scene& scene) {
  return bad_id(scene, permute_samples, "permute_samples", -1, assert_at(in_range_line));
}
Bug far_read(Scene& scene) { return bad_id(scene, gather_rows, "gather_rows", -1'000'000'007, {"a read"}); }
Bug misaligned(Scene& scene) { return bad_id(scene, sum_quads, "sum_quads", 1, {}); }
Bug shared_overrun(Scene& scene) { return bad_id(scene, weigh_bins, "weigh_bins", 1 << 20, {}); }
Bug unknown_opcode(Scene& scene) { return bad_id(scene, run_opcodes, "run_opcodes", 9, {}); }
Bug deep_recursion(Scene& scene) {
  return bad_id(scene, measure_trees, "measure_trees", 200'000, {"stack overflow", "cudaLimitStackSize"});
}

void blend(const Scene& scene, const float* second, float* out) {
  blend_frames<<<blocks, threads, 0, scene.stream>>>(scene.in, second, out, count);
}

Bug null_read(Scene& scene) {
  return {"blend_frames", {"a read", "near null"}, [&](bool bad) {
            blend(scene, bad ? nullptr : scene.in, scene.out);
          }};
}

Bug null_write(Scene& scene) {
  return {"blend_frames", {"a write", "near null"}, [&](bool bad) {
            blend(scene, scene.in, bad ? nullptr : scene.out);
          }};
}

Bug freed_read(Scene& scene) {
  auto* frame = scene.allocate<float>(count);
  return {.guilty = "blend_frames",
          .words = {"a read", "freed"},
          .launch = [=, &scene](bool) { blend(scene, frame, scene.out); },
          .spoil = [=, &scene] { scene.release(frame); }};
}

Bug freed_write(Scene& scene) {
  auto* frame = scene.allocate<float>(count);
  return {.guilty = "blend_frames",
          .words = {"a write", "freed"},
          .launch = [=, &scene](bool) { blend(scene, scene.in, frame); },
          .spoil = [=, &scene] { scene.release(frame); }};
}

Bug host_read(Scene& scene) {
  const auto frame = std::make_shared<std::vector<float>>(count);
  return {.guilty = "blend_frames",
          .words = {"a read", "host memory"},
          .launch = [=, &scene](bool bad) { blend(scene, bad ? frame->data() : scene.in, scene.out); },
          .may_not_fault = true};
}

/// The bad launch makes `excess` times as many writes as fit.
Bug overrun(Scene& scene, float* buffer, int elements, int step, int excess, const Words& words) {
  const auto launch = [=, &scene](bool bad) {
    const int writes = elements / std::abs(step) * (bad ? excess : 1);
    const int first = step < 0 ? elements - 1 : 0;
    write_markers<<<(writes + threads - 1) / threads, threads, 0, scene.stream>>>(scene.in, buffer, first,
                                                                                  step, writes);
  };
  return {"write_markers", words, launch};
}

template <int step>
Bug large_overrun(Scene& scene) {
  const char* place = step > 0 ? "past the end of argument 2" : "before the start of argument 2";
  return overrun(scene, scene.allocate_among_others(count), count, step, sizeof(float), {"a write", place});
}

/// The innocent kernels take this buffer too, as one argument or the other.
Bug pipeline_overrun(Scene& scene) {
  return overrun(scene, scene.out, count, 1, sizeof(float), {"a write", "past the end of"});
}

template <int step>
Bug small_overrun(Scene& scene) {
  constexpr int elements = 4096;
  Bug bug = overrun(scene, scene.allocate_among_others(elements), elements, step, 4096, {"a write"});
  bug.may_decline = true;
  return bug;
}

/// The bad launch wants 256 MiB from a heap of 8, and doesn't check what malloc returns.
Bug full_heap(Scene& scene) {
  return {.guilty = "least_in_scratch",
          .words = {"cudaLimitMallocHeapSize"},
          .launch =
              [&](bool bad) {
                least_in_scratch<<<1, threads, 0, scene.stream>>>(scene.in, scene.out, bad ? 1 << 18 : 4);
              },
          .may_decline = true};
}

struct Case {
  const char* name;
  Bug (*make)(Scene&);
  Setting setting;
};

const std::vector<Case> processes[] = {
    {
        {"assert_first_launch", assert_in_kernel, {.cold = true}},
        {"assert_graph", assert_in_kernel, {.before = 5, .behind = 6, .graph = true}},
        {"assert_in_function_long", assert_in_function, {.before = 150, .behind = 250, .busy = true}},
        {"assert_in_function_graph", assert_in_function, {.before = 12, .behind = 7, .graph = true}},
        {"stack_overflow", deep_recursion, {}},
        {"stack_overflow_graph", deep_recursion, {.before = 2, .behind = 4, .graph = true}},
        {"small_overrun", small_overrun<1>, {}},
    },
    {
        {"null_write_first_launch", null_write, {.cold = true}},
        {"null_read_long", null_read, {.before = 200, .behind = 200}},
        {"null_write_graph", null_write, {.before = 4, .behind = 5, .graph = true}},
        {"freed_write_busy", freed_write, {.busy = true}},
        {"freed_read_graph", freed_read, {.before = 8, .behind = 6, .graph = true}},
        {"host_read", host_read, {.before = 6, .behind = 5}},
        {"small_overrun_strided_graph", small_overrun<512>, {.graph = true}},
    },
    {
        {"far_read", far_read, {}},
        {"far_read_graph", far_read, {.before = 6, .behind = 5, .graph = true}},
        {"large_overrun", large_overrun<1>, {}},
        {"large_overrun_backwards_graph", large_overrun<-1>, {.before = 4, .graph = true}},
        {"large_overrun_strided_long", large_overrun<1024>, {.before = 120, .behind = 180, .busy = true}},
        {"pipeline_overrun", pipeline_overrun, {}},
        {"full_heap", full_heap, {}},
    },
    {
        {"misaligned_busy", misaligned, {.busy = true}},
        {"shared_overrun_graph", shared_overrun, {.before = 9, .behind = 4, .graph = true}},
        {"trap_long", unknown_opcode, {.before = 170, .behind = 130}},
        {"trap_graph", unknown_opcode, {.before = 1, .behind = 1, .graph = true}},
        {"small_overrun_backwards", small_overrun<-1>, {}},
    },
};

/// Returns whether the GPU still works.
bool run_case(const Case& chosen) {
  std::fprintf(stderr, "case %s\n", chosen.name);
  Scene scene;
  const Bug bug = chosen.make(scene);
  const cudaError_t error = scene.provoke(bug, chosen.setting);
  const std::string bystanders = scene.state_of_bystanders();

  std::string words;
  for (const std::string& word : bug.words) words += (words.empty() ? "\"" : ", \"") + word + '"';
  std::printf(R"({"case": "%s", "guilty": "%s", "words": [%s], "error": "%s", "bystanders": "%s", )"
              R"("may_decline": %s, "may_not_fault": %s})"
              "\n",
              chosen.name, bug.guilty.c_str(), words.c_str(),
              error == cudaSuccess ? "" : cudaGetErrorName(error), bystanders.c_str(),
              bug.may_decline ? "true" : "false", bug.may_not_fault ? "true" : "false");
  std::fflush(stdout);
  return bystanders != "refused";
}

const Case* find_case(const std::string& name) {
  for (const auto& process : processes) {
    for (const Case& each : process) {
      if (name == each.name) return &each;
    }
  }
  return nullptr;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2 && std::string(argv[1]) == "--list") {
    for (const auto& process : processes) {
      for (const Case& each : process) std::printf("%s%c", each.name, &each == &process.back() ? '\n' : ' ');
    }
    return 0;
  }
  for (int i = 1; i < argc; ++i) {
    const Case* chosen = find_case(argv[i]);
    if (chosen == nullptr) {
      std::fprintf(stderr, "no case is called %s; see --list\n", argv[i]);
      return 2;
    }
    if (!run_case(*chosen)) break;
  }
  return 0;
}

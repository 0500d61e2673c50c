#include <unistd.h>

#include <algorithm>

#include "graphs.hpp"

namespace sim {
namespace {

using CaptureModes = std::map<pid_t, CUstreamCaptureMode>;

CUstreamCaptureStatus status_of(const Stream& stream) {
  return stream.capture ? stream.capture->status : CU_STREAM_CAPTURE_STATUS_NONE;
}

bool is_among(const std::vector<CUgraphNode>& nodes, CUgraphNode node) {
  return std::find(nodes.begin(), nodes.end(), node) != nodes.end();
}

/// Whether every node is behind one of these, or is one.
bool ends_in(const Graph& graph, const std::vector<CUgraphNode>& last) {
  return std::all_of(graph.nodes.begin(), graph.nodes.end(), [&](const Node* node) {
    const auto leaves_it = [&](const Edge& edge) { return edge.from == node; };
    return is_among(last, handle_of(*node)) || std::any_of(graph.edges.begin(), graph.edges.end(), leaves_it);
  });
}

void release_streams(Context& context, const Capture& capture) {
  std::erase_if(context.capturing, [&](Stream* stream) {
    if (stream->capture.get() != &capture) return false;
    stream->capture = nullptr;
    stream->frontier.clear();
    return true;
  });
}

}  // namespace

void refuse_capture(Stream& stream) {
  if (!stream.capture) return;
  stream.capture->status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  throw Error{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED};
}

bool captured(Stream& stream, const Operation& operation) {
  if (!stream.capture) return false;
  require(status_of(stream) == CU_STREAM_CAPTURE_STATUS_ACTIVE, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  stream.frontier = {handle_of(add_node(graph_of(stream.capture->graph), stream.frontier, operation))};
  return true;
}

void join(Stream& stream, const std::shared_ptr<Capture>& capture, const std::vector<CUgraphNode>& nodes) {
  require(!stream.capture || stream.capture == capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  stream.capture = capture;
  stream.context->capturing.insert(&stream);
  for (CUgraphNode node : nodes) {
    if (!is_among(stream.frontier, node)) stream.frontier.push_back(node);
  }
}

SIM_API cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    require(&stream != stream.context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
    join(stream, std::make_shared<Capture>(Capture{handle_of(create<Graph>({&stream})), &stream}), {});
  });
}

SIM_API cuStreamBeginCaptureToGraph(CUstream handle, CUgraph graph, const CUgraphNode* after,
                                    const CUgraphEdgeData*, size_t count, CUstreamCaptureMode) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    require(&stream != stream.context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
    const Capture capture{.graph = handle_of(graph_of(graph)), .origin = &stream, .is_to_given_graph = true};
    join(stream, std::make_shared<Capture>(capture), {after, after + count});
  });
}

SIM_API cuStreamUpdateCaptureDependencies_v2(CUstream handle, CUgraphNode* nodes, const CUgraphEdgeData*,
                                             size_t count, unsigned flags) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    require(status_of(stream) == CU_STREAM_CAPTURE_STATUS_ACTIVE, CUDA_ERROR_ILLEGAL_STATE);
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream.frontier.clear();
    join(stream, stream.capture, {nodes, nodes + count});
  });
}

SIM_API cuStreamEndCapture(CUstream handle, CUgraph* made) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    out_if_wanted(made, nullptr);
    const std::shared_ptr<Capture> capture = stream.capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(capture->origin == &stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    Graph& graph = graph_of(capture->graph);
    const bool is_valid = capture->status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    const bool is_joined = capture->is_to_given_graph || ends_in(graph, stream.frontier);
    release_streams(*stream.context, *capture);
    if (!capture->is_to_given_graph) {
      graph.owners.clear();
      if (!is_valid || !is_joined) destroy(graph);
    }
    require(is_valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(is_joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    out_if_wanted(made, capture->graph);
  });
}

SIM_API cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return enter(__func__, [&] { out(status) = status_of(stream_of(stream)); });
}

SIM_API cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                  CUgraph* graph, const CUgraphNode** frontier, const CUgraphEdgeData** data,
                                  size_t* count) {
  return enter(__func__, [&] {
    Stream& stream = stream_of(handle);
    out(status) = status_of(stream);
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    stream.frontier_data.resize(stream.frontier.size());
    out_if_wanted(id, stream.capture->id);
    out_if_wanted(graph, stream.capture->graph);
    out_if_wanted(frontier, stream.frontier.data());
    out_if_wanted(data, stream.frontier_data.data());
    out_if_wanted(count, stream.frontier.size());
  });
}

SIM_API cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return enter(__func__, Needs::init, [&] { std::swap(out(mode), immortal<CaptureModes>()[gettid()]); });
}

}  // namespace sim

#pragma once

#include "objects/core/captures.hpp"
#include "objects/graphs/graph.hpp"

/// What joins an open capture, and the graph that the capture is making.
namespace unstick::objects::captures {

/// Each of these is for a stream that the driver has just said is capturing.
void begin(Stream& origin, AppHandle<CUgraph> into);
void join(Stream& stream);
void mark_recorded(Event& event, Stream& stream);

/// The app handle for the graph that this stream is capturing into, which the driver has just called
/// `driver_side`.
CUgraph app_graph(Stream& stream, CUgraph driver_side);

}  // namespace unstick::objects::captures

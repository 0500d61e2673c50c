#include "capture/manifest.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "report/render.hpp"
#include "support/bytes.hpp"

namespace unstick::capture {
namespace {

using Tree = nlohmann::ordered_json;

constexpr uint64_t beyond_any_address = uint64_t{1} << 47;

void require(bool is_so, const char* otherwise) {
  if (!is_so) throw Malformed(otherwise);
}

uint64_t from_hex(std::string_view digits) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, 16);
  require(error == std::errc() && end == digits.end(), "a number in it is not hexadecimal");
  return number;
}

/// Writes the fields that a `describe` lists.
struct Out {  // NOLINT(bugprone-exception-escape): a tree allocates as it ends.
  template <class T>
  static Tree tree_of(const T& value) {
    if constexpr (requires(Out & out, T & own) { describe(out, own); }) {
      Out out;
      describe(out, const_cast<T&>(value));
      return std::move(out.tree);
    } else if constexpr (requires(T & own) { own.emplace_back(); }) {
      Tree list = Tree::array();
      for (const auto& each : value) list.push_back(tree_of(each));
      return list;
    } else {
      return value;
    }
  }

  template <class T>
  void field(const char* name, const T& value) {
    tree[name] = tree_of(value);
  }
  template <class T>
  void field(const char* name, const std::optional<T>& value) {
    if (value) field(name, *value);
  }

  // As text, since many readers keep only 53 bits of a number.
  void address(const char* name, uint64_t value) { tree[name] = fmt::format("{:#x}", value); }

  static std::string in_hex(std::string_view bytes) {
    return fmt::format("{:02x}", fmt::join(std::vector<uint8_t>(bytes.begin(), bytes.end()), ""));
  }
  void bytes(const char* name, const std::string& value) { tree[name] = in_hex(value); }
  void bytes(const char* name, const std::vector<std::string>& values) {
    Tree& list = tree[name] = Tree::array();
    for (const std::string& each : values) list.push_back(in_hex(each));
  }

  Tree tree;
};

/// Reads them.
struct In {
  template <class T>
  static void read(const Tree& from, T& value) {
    if constexpr (requires(In & in) { describe(in, value); }) {
      In in{from};
      describe(in, value);
    } else if constexpr (requires { value.emplace_back(); }) {
      require(from.is_array(), "a list in it is something else");
      for (const Tree& each : from) read(each, value.emplace_back());
    } else if constexpr (std::is_same_v<T, report::Shape>) {
      for (size_t axis = 0; axis < value.size(); ++axis) read(from.at(axis), value[axis]);
    } else {
      if constexpr (std::is_unsigned_v<T> && !std::is_same_v<T, bool>)
        require(from.is_number_unsigned() && std::in_range<T>(from.get<uint64_t>()),
                "a number in it is out of range");
      from.get_to(value);
    }
  }

  template <class T>
  void field(const char* name, T& value) const {
    read(tree.at(name), value);
  }
  template <class T>
  void field(const char* name, std::optional<T>& value) const {
    if (tree.contains(name)) field(name, value.emplace());
  }

  void address(const char* name, uint64_t& value) const {
    const std::string text = tree.at(name);
    require(text.starts_with("0x"), "an address in it lacks its 0x");
    value = from_hex(text.substr(2));
  }

  static std::string bytes_of(const std::string& digits) {
    require(digits.size() % 2 == 0, "some bytes in it are cut short");
    std::string bytes;
    for (size_t at = 0; at < digits.size(); at += 2)
      bytes += static_cast<char>(from_hex(digits.substr(at, 2)));
    return bytes;
  }
  void bytes(const char* name, std::string& value) const { value = bytes_of(tree.at(name)); }
  void bytes(const char* name, std::vector<std::string>& values) const {
    field(name, values);
    for (std::string& each : values) each = bytes_of(each);
  }

  const Tree& tree;
};

void describe(auto& io, Range& it) {
  io.address("address", it.start);
  io.field("bytes", it.size);
}

void describe(auto& io, Piece& it) {
  io.field("at", it.at);
  io.field("bytes", it.bytes);
  io.field("offset", it.offset);
  io.field("stored", it.stored);
}

void describe(auto& io, Data& it) {
  io.field("bytes", it.bytes);
  io.field("pieces", it.pieces);
}

void describe(auto& io, Buffer& it) {
  io.address("address", it.address);
  io.field("pinned", it.is_pinned);
  io.field("allocation", it.is_allocation);
  describe(io, it.data);
}

void describe(auto& io, Mapped& it) {
  describe(io, it.range);
  io.field("read_only", it.is_read_only);
}

void describe(auto& io, Variable& it) {
  io.field("name", it.name);
  describe(io, it.range);
}

void describe(auto& io, Constant& it) {
  io.field("name", it.name);
  describe(io, it.value);
}

void describe(auto& io, Code& it) {
  describe(io, it.image);
  io.field("variables", it.variables);
  io.field("constants", it.constants);
}

void describe(auto& io, Launch& it) {
  io.field("kernel", it.kernel);
  io.field("code", it.code);
  io.field("grid", it.grid);
  io.field("block", it.block);
  io.field("cluster", it.cluster);
  io.field("shared_bytes", it.shared_bytes);
  io.field("cooperative", it.is_cooperative);
  io.bytes("arguments", it.arguments);
}

void describe(auto& io, Array& it) {
  io.address("address", it.address);
  io.bytes("shape", it.shape);
  io.field("levels", it.levels);
  io.field("level", it.level);
}

void describe(auto& io, Texture& it) {
  io.field("number", it.number);
  io.bytes("resource", it.resource);
  io.bytes("sampling", it.sampling);
  io.bytes("view", it.view);
  io.field("array", it.array);
}

void describe(auto& io, report::Assertion& it) {
  io.field("file", it.file);
  io.field("line", it.line);
  io.field("condition", it.condition);
  io.field("block", it.block);
  io.field("thread", it.thread);
}

/// All but the version and the event.
void describe(auto& io, Manifest& it) {
  io.field("left_out", it.left_out);
  io.field("gpu", it.gpu);
  io.field("architecture", it.architecture);
  io.field("stack_bytes", it.stack_bytes);
  io.field("heap_bytes", it.heap_bytes);
  io.field("launches", it.launches);
  io.field("has_all_suspects", it.has_all_suspects);
  io.field("code", it.codes);
  io.field("textures", it.textures);
  io.field("reserved", it.reserved);
  io.field("mapped", it.mapped);
  io.field("buffers", it.buffers);
  io.field("data_bytes", it.data_bytes);
}

report::Event event_of(const Tree& line) {
  const In in{line};
  report::Event event;
  in.field("error", event.error);
  if (line.at("event") == "deadline") {
    constexpr double a_year = 365 * 24 * 3600e3;
    event.kind = report::Event::Kind::deadline;
    in.field("deadline_ms", event.deadline_ms);
    require(event.deadline_ms > 0 && event.deadline_ms <= a_year, "its deadline is out of range");
  }
  in.field("assert", event.assertion);
  if (line.contains("access")) {
    In{line["access"]}.address("address", event.access.emplace().address);
    event.access->is_write = line["access"].at("kind") == "write";
    using Memory = report::Evidence::Memory;
    if (line["access"].contains("memory"))
      event.access->memory = line["access"]["memory"] == "freed" ? Memory::freed : Memory::host;
  }
  for (size_t i = 0; i < report::cause_names.size(); ++i) {
    if (line.contains("cause") && line["cause"] == report::cause_names[i])
      event.cause = static_cast<report::Cause>(i);
  }
  return event;
}

bool is_within(Range part, Range whole) {
  return part.start >= whole.start && part.size <= whole.size &&
         part.start - whole.start <= whole.size - part.size;
}

void check(const Manifest& manifest) {
  const auto saved_of = [&](const Data& data) {
    uint64_t saved = 0;
    for (const Piece& each : data.pieces) {
      require(each.bytes <= largest_piece && each.stored <= 2 * largest_piece, "a piece of it is too large");
      require(is_within({each.at, each.bytes}, {0, data.bytes}) &&
                  is_within({each.offset, each.stored}, {0, manifest.data_bytes}),
              "a piece of it is out of place");
      saved += each.bytes;
    }
    return saved;
  };
  const auto is_address = [](Range range) { return is_within(range, {0, beyond_any_address}); };

  require(!manifest.launches.empty() && manifest.launches.size() <= most_launches,
          "it has no launch, or too many");
  for (const Launch& each : manifest.launches)
    require(each.code < manifest.codes.size(), "a launch has no code");
  uint64_t code_bytes = 0;
  const auto add_whole = [&](const Data& data) {
    require(saved_of(data) == data.bytes, "its code is not whole");
    require((code_bytes += data.bytes) <= most_code, "it has too much code");
  };
  for (const Code& code : manifest.codes) {
    add_whole(code.image);
    for (const Constant& each : code.constants) add_whole(each.value);
  }
  require(manifest.buffers.size() <= most_buffers, "it has too many buffers");
  uint64_t memory = 0;
  for (const Buffer& each : manifest.buffers) {
    require(is_address(each.range()), "a buffer of it is at no address");
    require((memory += saved_of(each.data)) <= most_memory, "it has too much memory");
  }
  require(std::all_of(manifest.reserved.begin(), manifest.reserved.end(), is_address) &&
              std::all_of(manifest.mapped.begin(), manifest.mapped.end(),
                          [&](const Mapped& each) { return is_address(each.range); }),
          "some memory of it is at no address");
  // A replay makes a texture for each number up to the last.
  constexpr uint64_t most_textures = 1 << 20;
  for (uint64_t last = 0; const Texture& each : manifest.textures)
    require(std::exchange(last, each.number) < each.number && each.number <= most_textures,
            "its textures are out of order");
}

/// The library copies a tree by recursion, and searches an object's keys in turn.
void check_nesting(std::string_view text) {
  constexpr size_t deepest = 12;
  constexpr size_t most_keys = 64;
  std::vector<size_t> keys{0};
  for (size_t at = 0, quotes = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    quotes += text[at] == '"' ? 1 : 0;
    if (quotes % 2 != 0) continue;
    if (text[at] == '{' || text[at] == '[') keys.push_back(0);
    if ((text[at] == '}' || text[at] == ']') && keys.size() > 1) keys.pop_back();
    keys.back() += text[at] == ':' ? 1 : 0;
    require(keys.size() <= deepest && keys.back() <= most_keys,
            "it is nested too deeply, or has too many fields");
  }
}

template <class Read>
auto parse(std::string_view text, Read read) {
  check_nesting(text);
  try {
    return read(Tree::parse(text));
  } catch (const Tree::exception& failure) {
    constexpr size_t longest = 200;
    throw Malformed(std::string(failure.what()).substr(0, longest));
  }
}

}  // namespace

std::string to_text(const Manifest& manifest) {
  Out out{{{"version", format_version}, {"event", Tree::parse(report::to_json_line(manifest.event))}}};
  // A capture is made before the outcome is known.
  for (const char* each : {"recovered", "reason", "stopped"}) out.tree["event"].erase(each);
  describe(out, const_cast<Manifest&>(manifest));
  return out.tree.dump(1, ' ', false, Tree::error_handler_t::replace) + '\n';
}

Manifest parse_manifest(std::string_view text) {
  return parse(text, [](const Tree& tree) {
    In in{tree};
    unsigned version = 0;
    in.field("version", version);
    if (version != format_version)
      throw Malformed(
          fmt::format("its format is {}, and this unstick reads format {}", version, format_version));
    Manifest manifest;
    manifest.event = event_of(tree.at("event"));
    describe(in, manifest);
    check(manifest);
    return manifest;
  });
}

report::Event parse_event(std::string_view line) { return parse(line, event_of); }

}  // namespace unstick::capture

#include "objects/memory/shared_event.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <bit>
#include <deque>

#include "driver/scopes.hpp"
#include "objects/memory/host_memory.hpp"
#include "support/descriptor_service.hpp"
#include "support/mapping.hpp"

namespace unstick::objects {
namespace {

struct BoardWord {
  std::atomic<uint32_t> done;  ///< Only a GPU writes this.
  std::atomic<uint32_t> claimed;
  std::atomic<CUresult> error;
};

/// The processes that record are numbered from 1, which is the board's owner.
struct Latest {
  uint16_t recorder;
  uint16_t word;
  uint32_t value;
};

struct BoardLayout {
  std::atomic<uint32_t> recorders;
  std::atomic<uint32_t> next_word;
  std::array<BoardWord, 65536> words;
  std::array<std::atomic<uint64_t>, 65536> slots;
};

struct EventTicket {
  std::array<char, 8> mark;
  DescriptorService::Claim claim;
  uint32_t slot;
  std::array<char, 20> unused = {};
};

constexpr std::array<char, 8> event_mark{'u', 'n', 's', 't', 'i', 'c', 'k', 'e'};
constexpr uint16_t owner = 1;

}  // namespace

/// A recorder locks the byte of the board's file that has its number, so others can tell when it has ended.
class EventBoard {
 public:
  EventBoard(Descriptor file, const DescriptorService::Claim& its_claim)
      : claim(its_claim),
        file_(std::move(file)),
        pages_(Mapping::shared_file(file_.get(), sizeof(BoardLayout))) {
    if (!pages_) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "the shared events can't be mapped");
  }

  BoardLayout& layout() const { return *static_cast<BoardLayout*>(pages_.data()); }

  /// Under the lock of the boards.
  uint16_t join() {
    if (own_number != 0) return own_number;
    const uint32_t number = ++layout().recorders;
    const flock byte = byte_of(number);
    if (number > UINT16_MAX || fcntl(file_.get(), F_SETLK, &byte) != 0)
      throw driver::Failure(CUDA_ERROR_OPERATING_SYSTEM, "no more processes can record these events");
    return own_number = number;
  }

  bool has_ended(uint16_t recorder) const {
    flock byte = byte_of(recorder);
    return recorder != own_number && fcntl(file_.get(), F_GETLK, &byte) == 0 && byte.l_type == F_UNLCK;
  }

  bool is_registered() const { return host_memory::is_registered(address_of(&layout().words)); }

  const DescriptorService::Claim claim;
  std::atomic<uint16_t> own_number = 0;

 private:
  static flock byte_of(off_t recorder) { return {F_WRLCK, SEEK_SET, recorder, 1, 0}; }

  const Descriptor file_;
  const Mapping pages_;
};

namespace {

struct EventBoards {
  const std::shared_ptr<EventBoard>& own() {
    if (own_board) return own_board;
    Descriptor file(memfd_create("unstick-events", MFD_CLOEXEC));
    const auto claim = file && ftruncate(file.get(), sizeof(BoardLayout)) == 0
                           ? immortal<DescriptorService>().offer(file.get())
                           : std::nullopt;
    if (!claim) throw driver::Failure(CUDA_ERROR_OPERATING_SYSTEM, "can't listen for other processes");
    own_board = std::make_shared<EventBoard>(std::move(file), *claim);
    own_board->join();
    return own_board;
  }

  /// A file is fetched only once, since to close a second descriptor would end this process's lock.
  const std::shared_ptr<EventBoard>& of_other(const DescriptorService::Claim& claim) {
    for (const auto& each : others) {
      if (each->claim == claim) return each;
    }
    std::erase_if(others, let_go);
    Descriptor file = DescriptorService::fetch(claim);
    struct stat status {};
    if (!file || fstat(file.get(), &status) != 0 || status.st_size != sizeof(BoardLayout))
      throw driver::Failure(CUDA_ERROR_INVALID_HANDLE, "the event is no longer on offer");
    return others.emplace_back(std::make_shared<EventBoard>(std::move(file), claim));
  }

  static bool let_go(const std::shared_ptr<EventBoard>& board) {
    if (board.use_count() > 1 || !board->has_ended(owner)) return false;
    if (!board->is_registered()) return true;
    const driver::RelaxedCapture relaxed;
    if (DRIVER(cuMemHostUnregister)(&board->layout()) != CUDA_SUCCESS) return false;
    host_memory::mark_unregistered(address_of(&board->layout()));
    return true;
  }

  Mutex<LockKind::event_boards> mutex;
  std::shared_ptr<EventBoard> own_board;
  std::vector<std::shared_ptr<EventBoard>> others;
};

/// Those of this process's own board. The one that has been free longest is used first.
struct FreeSlots {
  Mutex<LockKind::event_slots> mutex;
  uint32_t first_unused = 0;
  std::deque<uint32_t> freed;
};

}  // namespace

CUresult SharedRecord::status() const {
  const BoardWord& shared = board->layout().words.at(word);
  const auto is_done = [&] { return static_cast<int32_t>(shared.done - value) >= 0; };
  if (is_done()) return CUDA_SUCCESS;
  CUresult error = shared.error;
  if (error == CUDA_SUCCESS)
    error = board->has_ended(recorder) ? CUDA_ERROR_LAUNCH_FAILED : CUDA_ERROR_NOT_READY;
  return is_done() ? CUDA_SUCCESS : error;
}

bool SharedRecord::is_own() const { return recorder == board->own_number; }

void SharedRecord::mark_lost(CUresult error) const {
  if (status() == CUDA_ERROR_NOT_READY) board->layout().words.at(word).error = error;
}

CUdeviceptr SharedRecord::address_in(Context& context) const {
  const std::lock_guard lock(immortal<EventBoards>().mutex);
  if (!board->is_registered()) {
    constexpr unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    constexpr size_t size = offsetof(BoardLayout, slots);
    const driver::RelaxedCapture relaxed;
    DRIVER(cuMemHostRegister_v2).or_throw(&board->layout(), size, flags);
    host_memory::mark_registered(context, {address_of(&board->layout()), size}, flags);
  }
  CUdeviceptr address = 0;
  DRIVER(cuMemHostGetDevicePointer_v2).or_throw(&address, &board->layout().words.at(word).done, 0);
  return address;
}

std::shared_ptr<SharedEvent> SharedEvent::create() {
  auto& boards = immortal<EventBoards>();
  const std::lock_guard lock(boards.mutex);
  const std::shared_ptr<EventBoard>& board = boards.own();
  auto& slots = immortal<FreeSlots>();
  const std::lock_guard taking(slots.mutex);
  if (slots.first_unused < board->layout().slots.size()) slots.freed.push_front(slots.first_unused++);
  if (slots.freed.empty()) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "too many events are shared");
  const uint32_t slot = slots.freed.front();
  slots.freed.pop_front();
  board->layout().slots.at(slot) = 0;
  return std::make_shared<SharedEvent>(board, slot);
}

std::shared_ptr<SharedEvent> SharedEvent::open(const CUipcEventHandle& handle) {
  const auto ticket = std::bit_cast<EventTicket>(handle);
  if (ticket.mark != event_mark) return nullptr;
  if (immortal<DescriptorService>().is_own(ticket.claim))
    throw driver::Failure(CUDA_ERROR_INVALID_CONTEXT, "the event is this process's own");
  auto& boards = immortal<EventBoards>();
  const std::lock_guard lock(boards.mutex);
  const std::shared_ptr<EventBoard>& board = boards.of_other(ticket.claim);
  if (ticket.slot >= board->layout().slots.size())
    throw driver::Failure(CUDA_ERROR_INVALID_HANDLE, "no such event");
  return std::make_shared<SharedEvent>(board, ticket.slot);
}

SharedEvent::~SharedEvent() {
  if (board_->own_number != owner) return;
  auto& slots = immortal<FreeSlots>();
  const std::lock_guard lock(slots.mutex);
  slots.freed.push_back(slot_);
}

CUipcEventHandle SharedEvent::handle() const {
  return std::bit_cast<CUipcEventHandle>(EventTicket{event_mark, board_->claim, slot_});
}

SharedRecord SharedEvent::record() {
  std::unique_lock lock(immortal<EventBoards>().mutex);
  const uint16_t recorder = board_->join();
  lock.unlock();
  BoardLayout& layout = board_->layout();
  for (size_t tries = 0; tries < layout.words.size(); ++tries) {
    const auto word = static_cast<uint16_t>(layout.next_word++);
    BoardWord& shared = layout.words.at(word);
    uint32_t idle = shared.done;
    if (shared.error != CUDA_SUCCESS || !shared.claimed.compare_exchange_strong(idle, idle + 1)) continue;
    layout.slots.at(slot_) = std::bit_cast<uint64_t>(Latest{recorder, word, idle + 1});
    return {board_, recorder, word, idle + 1};
  }
  throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "too many records of shared events are unfinished");
}

std::optional<SharedRecord> SharedEvent::latest() const {
  const auto [recorder, word, value] = std::bit_cast<Latest>(board_->layout().slots.at(slot_).load());
  return recorder != 0 ? std::optional(SharedRecord{board_, recorder, word, value}) : std::nullopt;
}

}  // namespace unstick::objects

// A look-up server: client threads send row numbers, and one GPU thread answers with those rows of a table.
// The kernel trusts the numbers, so one bad request is an illegal access.
//
//   threaded_server           answers the bad request with an error and goes on
//   threaded_server --reset   also resets the device and sets it up again
//
// The exit status is 0 if the bad request got an error and every other one got the right answer.

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <future>
#include <mutex>
#include <optional>
#include <queue>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr int client_count = 4;
constexpr int requests_per_client = 25;
constexpr size_t rows_per_request = 256;
constexpr size_t table_rows = 1 << 16;

using Rows = std::vector<uint64_t>;
using Values = std::vector<int>;

int value_of(uint64_t row) { return static_cast<int>(row * row % 10007); }

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

}  // namespace

__global__ void look_up(const int* table, const uint64_t* rows, int* values) {
  values[threadIdx.x] = table[rows[threadIdx.x]];
}

namespace {

/// The table on the GPU. Its memory lasts until the device is reset or the program ends.
class Table {
 public:
  Table() {
    Values contents(table_rows);
    for (size_t row = 0; row < table_rows; ++row) contents[row] = value_of(row);
    check(cudaMalloc(&table_, table_rows * sizeof(int)));
    check(cudaMalloc(&rows_, rows_per_request * sizeof(uint64_t)));
    check(cudaMalloc(&values_, rows_per_request * sizeof(int)));
    check(cudaMemcpy(table_, contents.data(), table_rows * sizeof(int), cudaMemcpyHostToDevice));
  }

  Values read(const Rows& rows) {
    Values values(rows_per_request);
    check(cudaMemcpy(rows_, rows.data(), rows_per_request * sizeof(uint64_t), cudaMemcpyHostToDevice));
    look_up<<<1, rows_per_request>>>(table_, rows_, values_);
    check(cudaGetLastError());
    check(cudaMemcpy(values.data(), values_, rows_per_request * sizeof(int), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  int* table_ = nullptr;
  uint64_t* rows_ = nullptr;
  int* values_ = nullptr;
};

class Server {
 public:
  explicit Server(bool reset_after_error) : reset_after_error_(reset_after_error) {}

  /// Throws if the GPU failed on this request.
  Values ask(Rows rows) {
    Request request{std::move(rows), {}};
    std::future<Values> answer = request.answer.get_future();
    {
      const std::lock_guard lock(mutex_);
      requests_.push(std::move(request));
    }
    arrived_.notify_one();
    return answer.get();
  }

 private:
  struct Request {
    Rows rows;
    std::promise<Values> answer;
  };

  std::optional<Request> next_request(std::stop_token stop) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait(lock, stop, [&] { return !requests_.empty(); })) return std::nullopt;
    Request request = std::move(requests_.front());
    requests_.pop();
    return request;
  }

  void serve(std::stop_token stop) {
    std::optional<Table> table;
    while (std::optional<Request> request = next_request(stop)) {
      try {
        if (!table) table.emplace();
        request->answer.set_value(table->read(request->rows));
      } catch (const std::runtime_error&) {
        request->answer.set_exception(std::current_exception());
        if (reset_after_error_) {
          table.reset();
          cudaDeviceReset();
        }
        cudaGetLastError();  // Or the next launch would be blamed for this error.
      }
    }
  }

  const bool reset_after_error_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::queue<Request> requests_;
  std::jthread gpu_thread_{[this](std::stop_token stop) { serve(stop); }};
};

struct Tally {
  std::atomic<int> good_served = 0;
  std::atomic<int> bad_refused = 0;
};

void run_client(int client, Server& server, Tally& tally) {
  for (int number = 0; number < requests_per_client; ++number) {
    Rows rows;
    Values expected;
    for (size_t i = 0; i < rows_per_request; ++i) {
      rows.push_back((client * 7919 + number * 613 + i * 31) % table_rows);
      expected.push_back(value_of(rows.back()));
    }
    const bool is_bad = client == 0 && number == 5;
    if (is_bad) rows[17] = uint64_t{1} << 42;

    try {
      if (server.ask(rows) != expected) {
        std::printf("client %d, request %d: wrong answer\n", client, number);
      } else if (!is_bad) {
        ++tally.good_served;
      }
    } catch (const std::runtime_error& error) {
      std::printf("client %d, request %d: %s\n", client, number, error.what());
      if (is_bad) ++tally.bad_refused;
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const bool reset_after_error = argc == 2 && std::string_view(argv[1]) == "--reset";
  if (argc > 1 && !reset_after_error) {
    std::fprintf(stderr, "usage: %s [--reset]\n", argv[0]);
    return 2;
  }

  Server server(reset_after_error);
  Tally tally;
  std::vector<std::thread> clients;
  for (int client = 0; client < client_count; ++client) {
    clients.emplace_back(run_client, client, std::ref(server), std::ref(tally));
  }
  for (std::thread& client : clients) client.join();

  constexpr int good_requests = client_count * requests_per_client - 1;
  std::printf("served %d of %d good requests; refused %d of 1 bad\n", tally.good_served.load(), good_requests,
              tally.bad_refused.load());
  return tally.good_served == good_requests && tally.bad_refused == 1 ? 0 : 1;
}

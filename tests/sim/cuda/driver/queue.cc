// Runs the streams. Each has a thread of its own for as long as it has work.

#include <signal.h>

#include <thread>

#include "sim/cuda/driver/settings.h"
#include "sim/cuda/driver/state.h"

namespace sim {

void wait_for(Ref<Task> task) {
    while (task && !task->done)
        machine().task_done.wait(machine().mutex);
}

// What new work on this stream would come after: the legacy stream and the blocking streams of a
// context wait for each other.
std::vector<Ref<Task>> pending_work(const Stream &stream) {
    std::vector<Ref<Task>> tasks;
    for (auto &other : stream.context->busy_streams)
        if (other.get() == &stream || (stream.is_legacy() && other->is_blocking()) ||
            (stream.is_blocking() && other->is_legacy()))
            tasks.push_back(other->queue.back());
    return tasks;
}

void drain(Context &context) {
    std::vector<Ref<Task>> tasks;
    for (auto &stream : context.busy_streams)
        tasks.push_back(stream->queue.back());
    for (auto &task : tasks)
        wait_for(task);
}

static void run_stream(Ref<Stream> stream) {
    std::lock_guard lock(machine().mutex);
    this_thread().runs_a_stream = true;
    while (!stream->queue.empty()) {
        Task &task = *stream->queue.front();
        for (auto &earlier : task.after)
            wait_for(earlier);
        if (task.work)
            task.work();
        task = Task{nullptr, {}, true, std::chrono::steady_clock::now()};
        stream->queue.pop_front();
        machine().task_done.notify_all();
    }
    stream->context->busy_streams.erase(stream);
    delete &this_thread(); // these threads come and go by the thousand, and this one is over
}

// The program's signals are for the program's threads.
static void start_thread(const Ref<Stream> &stream) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    std::thread(run_stream, stream).detach();
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

Ref<Task> enqueue(const Ref<Stream> &stream, Work work, Ref<Task> after) {
    while (stream->queue.size() >= settings().queue_depth)
        wait_for(stream->queue.front());
    auto task = std::make_shared<Task>(Task{std::move(work), pending_work(*stream)});
    task->after.push_back(after);
    stream->queue.push_back(task);
    if (stream->context->busy_streams.insert(stream).second)
        start_thread(stream);
    return task;
}

} // namespace sim

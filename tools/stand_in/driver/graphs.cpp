// Graphs, and the executables that are made from them.
#include <algorithm>
#include <variant>

#include "driver.h"

// A node's work, and where it runs. An update may change the first but not the second.
struct Action {
    std::variant<std::monostate, Launch, Copy, Fill, Stamp> work;
    // The context of a kernel, copy or fill, then the owner of each operand, which is
    // null for pinned memory.
    std::array<const Context *, 3> contexts;
};

struct Node {
    CUgraph graph;
    size_t index;
    std::shared_ptr<const Action> action;
    std::vector<size_t> dependencies;
};

struct Graph {
    std::vector<CUgraphNode> nodes;
    std::map<size_t, CUevent> events;  // by the index of the node that records each
};

struct Edges {
    std::vector<size_t> dependency_counts;
    std::vector<std::vector<size_t>> dependents;
};

struct Step {
    std::shared_ptr<const Action> action;
    bool enabled;
};

struct Executable {
    CUgraph graph;
    std::shared_ptr<const Edges> edges;
    std::shared_ptr<std::vector<Step>> steps;  // launches share it, so copy to change
    std::map<size_t, CUevent> events;
    Mark last_launch;
};

namespace {

const Context *owner_of(u64 address, u64 nbytes) {
    auto &allocation = allocation_at(address, nbytes);
    return allocation->kind == Allocation::PINNED ? nullptr : allocation->context;
}

Action kernel_action(const CUDA_KERNEL_NODE_PARAMS &given) {
    Launch launch =
        make_launch(given.func, {given.gridDimX, given.gridDimY, given.gridDimZ},
                    {given.blockDimX, given.blockDimY, given.blockDimZ},
                    given.sharedMemBytes, given.kernelParams, given.extra);
    const Context *context = launch.function->context;
    return {std::move(launch), {context}};
}

u64 operand(CUmemorytype type, const void *host, CUdeviceptr device, u64 x, u64 pitch,
            u64 nbytes) {
    REQUIRE(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
                type == CU_MEMORYTYPE_UNIFIED,
            INVALID_VALUE, "the memory type %d is unknown here", type);
    REQUIRE(pitch <= MAX_PITCH, INVALID_VALUE, "the pitch %llu exceeds MAX_PITCH",
            pitch);
    REQUIRE(!pitch || pitch >= x + nbytes, INVALID_VALUE,
            "the pitch is less than the width");
    u64 address =
        x + (type == CU_MEMORYTYPE_HOST ? reinterpret_cast<u64>(host) : device);
    bool on_host = !owner_of(address, nbytes);
    REQUIRE(type == CU_MEMORYTYPE_UNIFIED || on_host == (type == CU_MEMORYTYPE_HOST),
            INVALID_VALUE, "%#llx is not of the memory type that is given with it",
            address);
    return address;
}

Action copy_action(const CUDA_MEMCPY3D &given, CUcontext context) {
    u64 nbytes = given.WidthInBytes;
    REQUIRE(nbytes && given.Height && given.Depth, INVALID_VALUE, "a dimension is 0");
    REQUIRE(given.Height == 1 && given.Depth == 1 &&
                !(given.srcY | given.srcZ | given.srcLOD | given.dstY | given.dstZ |
                  given.dstLOD),
            NOT_SUPPORTED, "only copies of one dimension are known here");
    Copy copy{operand(given.dstMemoryType, given.dstHost, given.dstDevice,
                      given.dstXInBytes, given.dstPitch, nbytes),
              operand(given.srcMemoryType, given.srcHost, given.srcDevice,
                      given.srcXInBytes, given.srcPitch, nbytes),
              nbytes};
    check(copy);
    return {
        copy,
        {&context_of(context), owner_of(copy.to, nbytes), owner_of(copy.from, nbytes)}};
}

Action fill_action(const CUDA_MEMSET_NODE_PARAMS &given, CUcontext context) {
    REQUIRE(given.width && given.height, INVALID_VALUE, "a dimension is 0");
    REQUIRE(given.height == 1, NOT_SUPPORTED,
            "only fills of one dimension are known here");
    Fill fill{given.dst, given.width, given.value, given.elementSize};
    check(fill, context_of(context));
    return {fill, {&context_of(context), owner_of(fill.to, 1)}};
}

// Checks a node again, as the objects that it uses may have been destroyed since it was
// added.
void check_again(const Action &action) {
    if (const Copy *copy = std::get_if<Copy>(&action.work)) check(*copy);
    if (const Fill *fill = std::get_if<Fill>(&action.work))
        check(*fill, *action.contexts[0]);
    if (const Launch *launch = std::get_if<Launch>(&action.work))
        REQUIRE(!launch->function->module->unloaded, INVALID_VALUE,
                "the module of %s has been unloaded", launch->function->kernel->name);
}

void add_node(CUgraphNode *handle, CUgraph graph, const CUgraphNode *dependencies,
              size_t count, Action action) {
    CUgraphNode &result = given(handle);
    std::vector<CUgraphNode> &nodes = driver.graphs[graph]->nodes;
    std::set<size_t> indices;
    for (size_t i = 0; i < count; i++) {
        const Node &dependency = *driver.nodes[(&given(dependencies))[i]];
        REQUIRE(dependency.graph == graph, INVALID_VALUE,
                "a dependency is of another graph");
        REQUIRE(indices.insert(dependency.index).second, INVALID_VALUE,
                "a dependency is listed twice");
    }
    Node node{graph,
              nodes.size(),
              std::make_shared<Action>(std::move(action)),
              {indices.begin(), indices.end()}};
    result =
        nodes.emplace_back(driver.nodes.add(std::make_shared<Node>(std::move(node))));
}

std::vector<Step> &own_steps(Executable &executable) {
    if (executable.steps.use_count() > 1)
        executable.steps = std::make_shared<std::vector<Step>>(*executable.steps);
    return *executable.steps;
}

Step &step_to_change(CUgraphExec handle, CUgraphNode node_handle) {
    Executable &executable = *driver.executables[handle];
    REQUIRE(driver.graphs.objects.count(executable.graph), INVALID_VALUE,
            "the source graph has been destroyed");
    const Node &node = *driver.nodes[node_handle];
    REQUIRE(node.graph == executable.graph && node.index < executable.steps->size(),
            INVALID_VALUE, "the node was not instantiated in this executable");
    return own_steps(executable)[node.index];
}

// A refused update of a copy or a fill is not a violation, since callers must expect
// it.
void update(CUgraphExec executable, CUgraphNode node, Action action) {
    Step &step = step_to_change(executable, node);
    const Action &original = *driver.nodes[node]->action;
    REQUIRE(action.work.index() == original.work.index(), INVALID_VALUE,
            "the node is of another type");
    bool refused = action.contexts != original.contexts;
    REQUIRE(!refused || !std::holds_alternative<Launch>(action.work), INVALID_VALUE,
            "the new function is of another context");
    // A fill must fit "the work resources already allocated for the node".
    if (const Fill *fill = std::get_if<Fill>(&action.work)) {
        const Fill &first = std::get<Fill>(original.work);
        refused |=
            fill->count > first.count || fill->element_nbytes != first.element_nbytes;
    }
    if (refused) throw Failure{CUDA_ERROR_INVALID_VALUE};
    step.action = std::make_shared<Action>(std::move(action));
}

void run_step(const Step &step, Random &random) {
    auto run = [&](const auto &work) {
        if constexpr (std::is_invocable_v<decltype(work), Random &>) work(random);
    };
    if (step.enabled) std::visit(run, step.action->work);
}

void run_graph(const Edges &edges, const std::vector<Step> &steps, Random &random) {
    std::vector<size_t> missing = edges.dependency_counts, ready;
    for (size_t i = 0; i < steps.size(); i++)
        if (!missing[i]) ready.push_back(i);
    while (!ready.empty()) {
        size_t next = random.take(ready);
        run_step(steps[next], random);
        for (size_t dependent : edges.dependents[next])
            if (!--missing[dependent]) ready.push_back(dependent);
    }
}

}  // namespace

CUresult cuGraphCreate(CUgraph *handle, unsigned flags) {
    return call(__func__, HEALTH, [&] {
        known_flags(flags, 0);
        CUgraph &result = given(handle);
        result = driver.graphs.add(std::make_shared<Graph>());
    });
}

CUresult cuGraphDestroy(CUgraph handle) {
    return call(__func__, HEALTH, [&] {
        auto graph = driver.graphs.remove(handle);
        for (CUgraphNode node : graph->nodes) driver.nodes.remove(node);
    });
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *parameters) {
    return call(__func__, CONTEXT, [&] {
        add_node(node, graph, dependencies, count, kernel_action(given(parameters)));
    });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_MEMCPY3D *parameters, CUcontext context) {
    return call(__func__, HEALTH, [&] {
        add_node(node, graph, dependencies, count,
                 copy_action(given(parameters), context));
    });
}

CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph graph,
                              const CUgraphNode *dependencies, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS *parameters,
                              CUcontext context) {
    return call(__func__, HEALTH, [&] {
        add_node(node, graph, dependencies, count,
                 fill_action(given(parameters), context));
    });
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph,
                             const CUgraphNode *dependencies, size_t count) {
    return call(__func__, HEALTH,
                [&] { add_node(node, graph, dependencies, count, {}); });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph,
                                   const CUgraphNode *dependencies, size_t count,
                                   CUevent event) {
    return call(__func__, HEALTH, [&] {
        driver.events[event];  // must be live
        add_node(node, graph, dependencies, count, {});
        driver.graphs[graph]->events[driver.nodes[*node]->index] = event;
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph, u64 flags) {
    return call(__func__, CONTEXT, [&] {
        known_flags(flags, 0);
        CUgraphExec &result = given(handle);
        auto edges = std::make_shared<Edges>();
        auto steps = std::make_shared<std::vector<Step>>();
        for (CUgraphNode node_handle : driver.graphs[graph]->nodes) {
            const Node &node = *driver.nodes[node_handle];
            check_again(*node.action);
            steps->push_back({node.action, true});
            edges->dependency_counts.push_back(node.dependencies.size());
            edges->dependents.emplace_back();
            for (size_t index : node.dependencies)
                edges->dependents[index].push_back(node.index);
        }
        Executable executable{graph, edges, steps, driver.graphs[graph]->events};
        result = driver.executables.add(std::make_shared<Executable>(executable));
    });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    return call(__func__, HEALTH, [&] { driver.executables.remove(handle); });
}

// The graph's events get the times of their nodes, but they complete only when the
// whole launch does.
CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    return call(__func__, CONTEXT, [&] {
        Executable &executable = *driver.executables[handle];
        auto stream = stream_of(stream_handle);
        for (auto [index, event] : executable.events) {
            Stamp stamp;
            driver.events[event]->time_ns = stamp.time_ns;
            own_steps(executable)[index].action =
                std::make_shared<Action>(Action{stamp});
        }
        auto work = [edges = executable.edges, steps = executable.steps](
                        Random &random) { run_graph(*edges, *steps, random); };
        executable.last_launch = submit(stream, work, {executable.last_launch});
        for (auto [index, event] : executable.events)
            driver.events[event]->mark = executable.last_launch;
    });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *parameters) {
    return call(__func__, HEALTH,
                [&] { update(executable, node, kernel_action(given(parameters))); });
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_MEMCPY3D *parameters,
                                        CUcontext context) {
    return call(__func__, HEALTH, [&] {
        update(executable, node, copy_action(given(parameters), context));
    });
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS *parameters,
                                        CUcontext context) {
    return call(__func__, HEALTH, [&] {
        update(executable, node, fill_action(given(parameters), context));
    });
}

CUresult cuGraphNodeSetEnabled(CUgraphExec executable, CUgraphNode node,
                               unsigned enabled) {
    return call(__func__, HEALTH, [&] {
        Step &step = step_to_change(executable, node);
        REQUIRE(step.action->contexts[0], INVALID_VALUE,
                "only kernel, memcpy and memset nodes can be switched");
        step.enabled = enabled;
    });
}

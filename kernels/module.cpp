// The Python face of the kernels. src/sayso/_kernels.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#include "program/codebooks.h"
#include "program/program.h"
#include "program/require.h"
#include "program/sampling.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace sayso;

namespace {

template <class Item>
using Array = nb::ndarray<Item, nb::c_contig, nb::device::cpu>;
using OptionalVector = std::optional<Array<const float>>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class Item>
View<Item> view(const Array<Item>& array) {
    return {array.data(), array.size()};
}

Vector view(const OptionalVector& array) { return array ? view(*array) : Vector{}; }

Logits logits_of(const Array<const float>& row) {
    require(row.size() > 0 && row.size() <= 1 << 24, "a row of logits is empty or too long");
    return {row.data(), int(row.size())};
}

// The interpreter's lock stays held for a few rows: they take less time than getting it back can.
template <class Body>
void for_each(Processor& processor, size_t rows, const Body& body) {
    if (rows <= 2) {
        for (size_t row = 0; row < rows; ++row) body(row);
        return;
    }
    nb::gil_scoped_release unlocked;
    std::lock_guard turn(processor.turn);
    processor.pool.run(int(rows), body);
}

using Narrowing = std::tuple<Array<const float>, Cut, double, float>;

std::vector<nb::bytes> narrow_rows(Processor& processor, const std::vector<Narrowing>& rows) {
    std::vector<Logits> logits;
    for (const auto& [row, cut, value, temperature] : rows) {
        require(value >= 0 && temperature >= 1e-30f && temperature <= 1e30f,
                "a cut is out of range");
        logits.push_back(logits_of(row));
    }
    std::vector<std::vector<int32_t>> ids(rows.size());
    for_each(processor, rows.size(), [&](int i) {
        const auto& [row, cut, value, temperature] = rows[i];
        ids[i] = narrow(processor.kernels, logits[i], cut, value, temperature);
    });
    std::vector<nb::bytes> packed;
    for (const auto& row : ids) packed.emplace_back(row.data(), row.size() * sizeof(int32_t));
    return packed;
}

using Scoring = std::tuple<Array<const float>, int, int>;
using Score = std::tuple<float, int, std::vector<std::tuple<int, float>>>;

std::vector<Score> score_rows(Processor& processor, const std::vector<Scoring>& rows) {
    std::vector<Logits> logits;
    for (const auto& [row, token, alternatives] : rows) {
        logits.push_back(logits_of(row));
        require(token >= 0 && token < logits.back().count, "a token is outside the vocabulary");
    }
    std::vector<Score> scores(rows.size());
    for_each(processor, rows.size(), [&](int i) {
        const Kernels& kernels = processor.kernels;
        const int token = std::get<1>(rows[i]), alternatives = std::get<2>(rows[i]);
        const double total = log_sum_exp(kernels, logits[i]);
        const auto logprob = [&](int id) { return float(logits[i].values[id] - total); };
        scores[i] = {logprob(token), rank_of(kernels, logits[i], token), {}};
        if (alternatives <= 0) return;
        for (const int id : narrow(kernels, logits[i], Cut::top_k, alternatives, 1))
            std::get<2>(scores[i]).emplace_back(id, logprob(id));
    });
    return scores;
}

void mask_row(const Array<float>& row, const nb::bytes& allowed) {
    require(allowed.size() * 8 >= row.size(), "a mask is shorter than its row");
    const auto* bits = reinterpret_cast<const uint8_t*>(allowed.data());
    float* values = row.data();
    for (size_t first = 0, size = row.size(); first < size; first += 8) {
        const int byte = bits[first / 8];
        if (byte == 0 && first + 8 <= size)
            std::fill_n(values + first, 8, -INFINITY);
        else if (byte != 255)
            for (size_t i = first; i < std::min(first + 8, size); ++i)
                if (!(byte >> i % 8 & 1)) values[i] = -INFINITY;
    }
}

void bind_enums(nb::module_& module) {
#define VALUE(name) value(#name, Enum::name)
    {
        using Enum = WeightType;
        nb::enum_<Enum>(module, "WeightType")
            .VALUE(F32)
            .VALUE(F16)
            .VALUE(BF16)
            .VALUE(Q8_0)
            .VALUE(Q4_0)
            .VALUE(Q4_1)
            .VALUE(Q5_0)
            .VALUE(Q5_1)
            .VALUE(Q4_K)
            .VALUE(Q5_K)
            .VALUE(Q6_K)
            .VALUE(IQ4_NL)
            .VALUE(IQ4_XS)
            .VALUE(MXFP4)
            .VALUE(Q3_K)
            .VALUE(Q2_K)
            .VALUE(IQ3_XXS)
            .VALUE(IQ3_S)
            .VALUE(IQ2_XXS)
            .VALUE(IQ2_XS)
            .VALUE(IQ2_S)
            .VALUE(IQ1_S)
            .VALUE(IQ1_M)
            .VALUE(TQ1_0)
            .VALUE(TQ2_0);
    }
    {
        using Enum = Index;
        nb::enum_<Enum>(module, "Index").VALUE(token).VALUE(position).VALUE(segment);
    }
    {
        using Enum = Activation;
        nb::enum_<Enum>(module, "Activation")
            .VALUE(identity)
            .VALUE(silu)
            .VALUE(gelu)
            .VALUE(gelu_tanh)
            .VALUE(sigmoid)
            .VALUE(tanh)
            .VALUE(relu_squared)
            .VALUE(softplus);
    }
    {
        using Enum = Recurrent;
        nb::enum_<Enum>(module, "Recurrent").VALUE(shift).VALUE(wkv4).VALUE(wkv7);
    }
    {
        using Enum = Cut;
        nb::enum_<Enum>(module, "Cut").VALUE(top_k).VALUE(top_p).VALUE(min_p).VALUE(draw);
    }
#undef VALUE
}

void bind_feed(nb::module_& module) {
    using Checkpoints = decltype(Feed::checkpoints);
    using Adapters = decltype(Feed::adapters);
    nb::class_<Feed>(module, "Feed")
        .def(nb::init<std::vector<int32_t>, int, int, bool, int, BlockList, BlockList, int,
                      BlockList, Checkpoints, int, Adapters, int, bool, std::vector<int32_t>,
                      std::vector<int32_t>>(),
             "tokens"_a, "start"_a, "outputs"_a, "states"_a = false, "drafts"_a = 0,
             "pages"_a = BlockList{}, "window"_a = BlockList{}, "window_start"_a = 0,
             "state"_a = BlockList{}, "checkpoints"_a = Checkpoints{}, "last_states"_a = 0,
             "adapters"_a = Adapters{}, "second_segment"_a = 0, "first_only"_a = false,
             "given"_a = std::vector<int32_t>{}, "coordinates"_a = std::vector<int32_t>{});
}

void bind_description(nb::class_<Program>& program) {
    using Floats = Array<const float>;
    program
        .def(nb::init<std::shared_ptr<Processor>, bool>(), "processor"_a, "in_background"_a = false)
        .def("buffer", &Program::buffer)
        .def("matrix", &Program::matrix)
        .def("borrow", &Program::borrow, nb::keep_alive<1, 2>())
        .def("embed", &Program::embed, "table"_a, "out"_a, "scale"_a = 1.0f, "by"_a = Index::token,
             "accumulate"_a = false, "updates"_a = UpdateIds{})
        .def("look_up",
             [](Program& self, WeightType type, const Array<const uint8_t>& table, int first_column,
                int out, float scale) {
                 require(table.ndim() == 2, "a table must have rows and columns");
                 const auto owner = std::make_shared<Array<const uint8_t>>(table);
                 self.look_up({type, view(table), table.shape(0), owner}, first_column, out, scale);
             })
        .def(
            "normalize",
            [](Program& self, int source, int out, const Floats& weight, const OptionalVector& bias,
               float epsilon, bool centre, bool accumulate, int group, OptionalId gate,
               float scale) {
                self.normalize(source, out, view(weight), view(bias), epsilon, centre, accumulate,
                               group, gate, scale);
            },
            "source"_a, "out"_a, "weight"_a, "bias"_a.none(), "epsilon"_a, "centre"_a = false,
            "accumulate"_a = false, "group"_a = 0, "gate"_a = nb::none(), "scale"_a = 1.0f)
        .def("clamp", &Program::clamp, "source"_a, "out"_a, "low"_a, "high"_a,
             "activation"_a = Activation::identity, "gate"_a = nb::none())
        .def(
            "project",
            [](Program& self, int source, OptionalId out, int weight, const OptionalVector& bias,
               Activation activation, OptionalId up, const OptionalVector& up_bias, OptionalId gate,
               bool accumulate, float scale, float cap, int heads, const UpdateIds& updates,
               const UpdateIds& up_updates) {
                self.project(source, out,
                             {weight, view(bias), activation, up, view(up_bias), 0, cap, scale,
                              heads, updates, up_updates},
                             gate, accumulate);
            },
            "source"_a, "out"_a.none(), "weight"_a, "bias"_a = nb::none(),
            "activation"_a = Activation::identity, "up"_a = nb::none(), "up_bias"_a = nb::none(),
            "gate"_a = nb::none(), "accumulate"_a = false, "scale"_a = 1.0f, "cap"_a = 0.0f,
            "heads"_a = 1, "updates"_a = UpdateIds{}, "up_updates"_a = UpdateIds{})
        .def(
            "mix_experts",
            [](Program& self, int source, int scores, int out, int experts, int used,
               bool renormalize, int gate, OptionalId up, int down, Activation activation,
               bool accumulate, const OptionalVector& gate_bias, const OptionalVector& up_bias,
               const OptionalVector& down_bias, float clamp, bool sigmoid,
               const OptionalVector& choice_bias, const OptionalVector& scales, int groups,
               int groups_used) {
                self.mix_experts(source, scores, out,
                                 {experts, used, renormalize, sigmoid, groups, groups_used},
                                 view(choice_bias), view(scales),
                                 {gate, view(gate_bias), activation, up, view(up_bias), clamp},
                                 {down, view(down_bias)}, accumulate);
            },
            "source"_a, "scores"_a, "out"_a, "experts"_a, "used"_a, "renormalize"_a, "gate"_a,
            "up"_a.none(), "down"_a, "activation"_a, "accumulate"_a = false,
            "gate_bias"_a = nb::none(), "up_bias"_a = nb::none(), "down_bias"_a = nb::none(),
            "clamp"_a = 0.0f, "sigmoid"_a = false, "choice_bias"_a = nb::none(),
            "scales"_a = nb::none(), "groups"_a = 1, "groups_used"_a = 1)
        .def(
            "rotation",
            [](Program& self, const Floats& frequencies, float magnitude,
               const std::vector<int>& axes) {
                return self.rotation(view(frequencies), magnitude, axes);
            },
            "frequencies"_a, "magnitude"_a = 1.0f, "axes"_a = std::vector<int>{})
        .def(
            "store_kv",
            [](Program& self, int key, int value, int kv_heads, int window, OptionalId rotation,
               const OptionalVector& norm, float epsilon, const OptionalVector& value_norm,
               bool latent, OptionalId overwrites) {
                return self.store_kv(key, value, kv_heads, window, {rotation, view(norm), epsilon},
                                     view(value_norm), latent, overwrites);
            },
            "key"_a, "value"_a, "kv_heads"_a, "window"_a = 0, "rotation"_a = nb::none(),
            "norm"_a = nb::none(), "epsilon"_a = 0.0f, "value_norm"_a = nb::none(),
            "latent"_a = false, "overwrites"_a = nb::none())
        .def(
            "attend",
            [](Program& self, int query, int source, int out, float scale, bool causal,
               OptionalId rotation, const OptionalVector& norm, float epsilon, OptionalId gate,
               const OptionalVector& sinks, float growth, int growth_period,
               OptionalId latent_query, bool bidirectional_in_given) {
                self.attend(
                    query, latent_query, source, out,
                    {scale, causal, view(sinks), growth, growth_period, bidirectional_in_given},
                    {rotation, view(norm), epsilon}, gate);
            },
            "query"_a, "source"_a, "out"_a, "scale"_a, "causal"_a = true, "rotation"_a = nb::none(),
            "norm"_a = nb::none(), "epsilon"_a = 0.0f, "gate"_a = nb::none(),
            "sinks"_a = nb::none(), "growth"_a = 0.0f, "growth_period"_a = 0,
            "latent_query"_a = nb::none(), "bidirectional_in_given"_a = false)
        .def("recur",
             [](Program& self, Recurrent kind, const std::vector<int>& inputs,
                const std::vector<int>& outputs,
                const Floats& parameters) { self.recur(kind, inputs, outputs, view(parameters)); })
        .def(
            "convolve",
            [](Program& self, int source, int out, const Floats& parameters, Activation activation,
               OptionalId gate) { self.convolve(source, out, view(parameters), activation, gate); },
            "source"_a, "out"_a, "parameters"_a, "activation"_a, "gate"_a = nb::none())
        .def("delta_rule",
             [](Program& self, int source, int steps, int strengths, int out, const Floats& rates,
                const std::vector<int32_t>& key_heads, int key_size) {
                 self.delta_rule(source, steps, strengths, out, view(rates), key_heads, key_size);
             })
        .def("mamba2",
             [](Program& self, int source, int steps, int gate, int out, const Floats& parameters,
                int state_size) {
                 self.mamba2(source, steps, gate, out, view(parameters), state_size);
             })
        .def("receive_states", &Program::receive_states)
        .def("receive_rows", &Program::receive_rows, "out"_a, "scale"_a = 1.0f)
        .def("emit_states", &Program::emit_states);
}

void bind_execution(nb::class_<Program>& program) {
    program.def_prop_ro("weight_bytes", &Program::weight_bytes)
        .def("scratch_bytes", &Program::scratch_bytes)
        .def("cache_layout",
             [](Program& self) {
                 const auto [bytes, blocks, window] = self.cache_layout();
                 return std::tuple(bytes, blocks[kPages], blocks[kWindow], blocks[kState], window);
             })
        .def(
            "load",
            [](Program& self, int matrix, int first_row, WeightType type,
               const Array<const uint8_t>& source) {
                self.load(matrix, first_row, type, view(source));
            },
            Unlocked())
        .def("allocate", &Program::allocate)
        .def(
            "cache_memory",
            [](Program& self) {
                const Cache& cache = self.cache();
                require(cache.size() > 0, "the cache has not been allocated");
                return nb::ndarray<nb::numpy, uint8_t>(
                    cache.block(0), {size_t(cache.size()), cache.layout().block_bytes});
            },
            nb::rv_policy::reference_internal)
        .def("select_logits", &Program::select_logits, Unlocked())
        .def("copy_blocks", &Program::copy_blocks, Unlocked())
        .def(
            "run",
            [](Program& self, std::vector<Feed> feeds, const Array<float>& logits,
               const Array<float>& states) {
                return self.run(std::move(feeds), view(logits), view(states));
            },
            "feeds"_a, "logits"_a.noconvert(), "states"_a.noconvert(), Unlocked())
        .def("interrupt", &Program::interrupt)
        .def("accept", &Program::accept, Unlocked());
}

}  // namespace

NB_MODULE(_kernels, module) {
    nb::set_leak_warnings(false);  // engines are daemon threads, and may outlive the interpreter
    module.attr("PAGE_TOKENS") = kSpan;
    module.attr("UNIT_TOKENS") = kBlockSize;
    module.attr("MAX_DRAFTS") = kMaxDrafts;
    module.attr("MAX_ADAPTERS") = kMaxAdapters;
    module.def("set_codebook", [](WeightType type, const Array<const uint8_t>& codebook) {
        set_codebook(type, codebook.data(), codebook.size());
    });
    module.def("instruction_sets", &instruction_sets);
    module.def("mask", &mask_row, "row"_a.noconvert(), "allowed"_a);
    bind_enums(module);
    nb::class_<Processor>(module, "Processor")
        .def(nb::init<const std::string&, int>(), "instruction_set"_a, "threads"_a)
        .def("narrow", &narrow_rows)
        .def("score", &score_rows);
    bind_feed(module);
    nb::class_<Program> program(module, "Program");
    bind_description(program);
    bind_execution(program);
}

"""The flags and variables of llama-server, KoboldCpp, ai00 and FastChat's worker, as data.

A row is a flag's names, a capital word for each value (in brackets if it may be left out), and
its variable after a `$`, which stands for LLAMA_ARG_. The flags that sayso shares with a peer are
in options.py, and are here only for the sake of their variables.
"""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Same:
    """Another name for one of our flags. `value` is for a switch that stands for a value."""

    flag: str
    value: str | None = None


@dataclass(frozen=True, slots=True)
class Default:
    """Sets a field of every request that leaves it out."""

    field: str
    value: Any = None
    form: Literal["value", "item", "file", "bias"] = "value"


@dataclass(frozen=True, slots=True)
class Variable:
    """Sets a variable that a library reads."""

    name: str
    value: str | None = None


@dataclass(frozen=True, slots=True)
class Accepted:
    """Changes no reply. With no reason it asks for what sayso does anyway, and nothing is said."""

    reason: str = ""


@dataclass(frozen=True, slots=True)
class Refused:
    reason: str
    unless: tuple[str, ...] = ()  # the values at which it asks for nothing


Effect = Same | Default | Variable | Accepted | Refused

# What each value that may be left out looks like, so that a model's name is not taken for one.
OPTIONAL_VALUES = {
    "[ON]": r"on|off|auto|true|false|enabled|disabled|-?1|0",
    "[N]": r"-?\d+(\.\d+)?",
    "[MODE]": r"\d+|normal|lowvram|all|mmq|nommq|rowsplit",
}

_APPLIED: dict[str, Effect] = {
    # llama-server
    "-m --model FILE $MODEL": Same("--model"),
    "-hf -hfr --hf-repo REPO $HF_REPO": Same("--model"),
    "-hff --hf-file FILE $HF_FILE": Same("--hf-file"),
    "--spec-draft-model FILE $SPEC_DRAFT_MODEL": Same("--model-draft"),
    "--spec-draft-hf -hfd -hfrd --hf-repo-draft REPO $SPEC_DRAFT_HF_REPO": Same("--model-draft"),
    "-mm --mmproj FILE $MMPROJ": Same("--mmproj"),
    "--no-mmproj --no-mmproj-auto $NO_MMPROJ_AUTO": Same("--no-mmproj"),
    "--image-max-tokens N $IMAGE_MAX_TOKENS": Same("--image-max-tokens"),
    "--lora FILES": Same("--lora"),
    "--lora-scaled FILE [N]": Same("--lora"),
    "--lora-init-without-apply": Same("--lora-init-without-apply"),
    "-hft --hf-token TOKEN": Variable("HF_TOKEN"),
    "--offline $OFFLINE": Variable("HF_HUB_OFFLINE", "1"),
    "--alias NAMES $ALIAS": Same("--alias"),
    "--models-dir DIR $MODELS_DIR": Same("--models-dir"),
    "--models-max N $MODELS_MAX": Same("--models-max"),
    "--models-autoload $MODELS_AUTOLOAD": Same("--models-autoload"),
    "--no-models-autoload $NO_MODELS_AUTOLOAD": Same("--no-models-autoload"),
    "--sleep-idle-seconds N": Same("--sleep-idle-seconds"),
    "--host HOST $HOST": Same("--host"),
    "--port N $PORT": Same("--port"),
    "--api-key KEYS $LLAMA_API_KEY": Same("--api-key"),
    "--api-key-file FILE $API_KEY_FILE": Same("--api-key-file"),
    "--cors-origins ORIGINS $CORS_ORIGINS": Same("--allow-origin"),
    "--ctx-size N $CTX_SIZE": Same("--context-size"),
    "--kv-unified-per-slot N $KV_UNIFIED_PER_SLOT": Same("--context-size"),
    "--threads N $THREADS": Same("--threads"),
    "--parallel N $N_PARALLEL": Same("--parallel"),
    "--n-gpu-layers N $N_GPU_LAYERS": Same("--gpu-layers"),
    "--pooling KIND $POOLING": Same("--pooling"),
    "--ui $UI $WEBUI": Same("--webui"),
    "--no-ui $NO_UI $NO_WEBUI": Same("--no-webui"),
    "--slots $ENDPOINT_SLOTS": Same("--slots"),
    "--no-slots $NO_ENDPOINT_SLOTS": Same("--no-slots"),
    "--chat-template TEXT $CHAT_TEMPLATE": Same("--chat-template"),
    "--chat-template-file FILE $CHAT_TEMPLATE_FILE": Same("--chat-template"),
    "--chat-template-kwargs JSON $CHAT_TEMPLATE_KWARGS": Same("--chat-template-kwargs"),
    "--reasoning WHETHER $REASONING": Same("--reasoning"),
    "--reasoning-effort LEVEL $REASONING_EFFORT": Same("--reasoning-effort"),
    "--reasoning-budget N $THINK_BUDGET": Same("--reasoning-budget"),
    "--prefill-assistant $PREFILL_ASSISTANT": Same("--prefill-assistant"),
    "--no-prefill-assistant $NO_PREFILL_ASSISTANT": Same("--no-prefill-assistant"),
    "--log-file FILE $LOG_FILE": Same("--log-file"),
    "--log-jsonl $LOG_JSONL": Same("--log-format", "json"),
    "--sse-ping-interval N $SSE_PING_INTERVAL": Same("--sse-ping-interval"),
    "--usage": Same("--help"),
    "-n --predict --n-predict --max-tokens N $N_PREDICT": Default("max_tokens"),
    "-s --seed N": Default("seed"),
    "--temp --temperature X $TEMPERATURE": Default("temperature"),
    "--top-k N $TOP_K": Default("top_k"),
    "--top-p X $TOP_P": Default("top_p"),
    "--min-p X $MIN_P": Default("min_p"),
    "--top-nsigma --top-n-sigma X": Default("top_n_sigma"),
    "--typical --typical-p X": Default("typical_p"),
    "--xtc-probability X": Default("xtc_probability"),
    "--xtc-threshold X": Default("xtc_threshold"),
    "--repeat-last-n N": Default("repeat_last_n"),
    "--repeat-penalty X $REPEAT_PENALTY": Default("repetition_penalty"),
    "--presence-penalty X $PRESENCE_PENALTY": Default("presence_penalty"),
    "--frequency-penalty X $FREQUENCY_PENALTY": Default("frequency_penalty"),
    "--dry-multiplier X": Default("dry_multiplier"),
    "--dry-base X": Default("dry_base"),
    "--dry-allowed-length N": Default("dry_allowed_length"),
    "--dry-penalty-last-n N": Default("dry_penalty_last_n"),
    "--dry-sequence-breaker TEXT": Default("dry_sequence_breakers", form="item"),
    "--adaptive-target X": Default("adaptive_target"),
    "--adaptive-decay X": Default("adaptive_decay"),
    "--dynatemp-range X": Default("dynatemp_range"),
    "--dynatemp-exp X": Default("dynatemp_exponent"),
    "--mirostat N": Default("mirostat"),
    "--mirostat-lr X": Default("mirostat_eta"),
    "--mirostat-ent X": Default("mirostat_tau"),
    "--samplers --sampler-seq --sampling-seq ORDER": Default("samplers"),
    "-l --logit-bias ID+BIAS": Default("logit_bias", form="bias"),
    "-r --reverse-prompt TEXT": Default("stop", form="item"),
    "--ignore-eos": Default("ignore_eos", True),
    "-sp --special": Default("skip_special_tokens", False),
    "--grammar GBNF": Default("grammar"),
    "--grammar-file FILE": Default("grammar", form="file"),
    "-j --json-schema JSON": Default("json_schema"),
    "-jf --json-schema-file FILE": Default("json_schema", form="file"),
    "--cache-prompt $CACHE_PROMPT": Default("cache_prompt", True),
    "--no-cache-prompt $NO_CACHE_PROMPT": Default("cache_prompt", False),
    # KoboldCpp
    "--defaultgenamt N": Default("max_tokens"),
    "--nofastforward": Default("cache_prompt", False),
    "--loramult X": Same("--loramult"),
    "--parallelrequests N": Same("--parallel"),
    # ai00
    "-i --ip HOST": Same("--host"),
    "-p N": Same("--port"),
    # FastChat's worker
    "--model-path MODEL": Same("--model"),
    "--worker-address URL": Same("--worker-address"),
    "--no-register": Same("--no-register"),
    "--model-names NAMES": Same("--alias"),
    "--limit-worker-concurrency N": Same("--parallel"),
}

_NOT_APPLIED: dict[Accepted | Refused, str] = {
    Accepted(): """
        --jinja $JINJA | --metrics $ENDPOINT_METRICS | --embedding --embeddings $EMBEDDINGS
        -cb --cont-batching $CONT_BATCHING | -e --escape | --no-context-shift $NO_CONTEXT_SHIFT
        --rerank --reranking $RERANKING
        --mmproj-auto $MMPROJ_AUTO | -no-ag --no-agent
        --no-cors-credentials $NO_CORS_CREDENTIALS
        --no-ui-mcp-proxy --no-webui-mcp-proxy | --no-skip-chat-parsing | --no-log-jsonl
        --noshift | --skiplauncher | --usecpu
    """,
    Accepted("sayso arranges its own threads, batches and memory"): """
        -tb --threads-batch N | -C --cpu-mask M | -Cr --cpu-range R | --cpu-strict N | --prio N
        --poll N | -Cb --cpu-mask-batch M | -Crb --cpu-range-batch R | --cpu-strict-batch N
        --prio-batch N | --poll-batch N | --threads-http N $THREADS_HTTP | --numa KIND $NUMA
        -b --batch-size N $BATCH | -ub --ubatch-size N $UBATCH | -fa --flash-attn [ON] $FLASH_ATTN
        -nocb --no-cont-batching $NO_CONT_BATCHING | --warmup --no-warmup | --check-tensors
        --mmap --no-mmap $MMAP $NO_MMAP | --mlock $MLOCK | -dio --direct-io -ndio --no-direct-io
        -lm --load-mode MODE $LOAD_MODE | -lzm --lazy-mode MODE $LAZY_MODE | --no-host $NO_HOST
        --repack -nr --no-repack $REPACK | -fit --fit [ON] $FIT | -fitt --fit-target N $FIT_TARGET
        -fitc --fit-ctx N $FIT_CTX | -bs --backend-sampling $BACKEND_SAMPLING
        --blasthreads N | --blasbatchsize --batchsize N | --highpriority
        --flashattention --noflashattention | --usemmap --nommap --usemlock | --noavx2 --failsafe
        --noblas | --multiuser [N] | --stream-interval N | --dtype TYPE | --load-8bit
    """,
    Accepted("sayso has one cache, whose size is --kv-memory"): """
        -ctk --cache-type-k TYPE $CACHE_TYPE_K | -ctv --cache-type-v TYPE $CACHE_TYPE_V
        --swa-full $SWA_FULL | -kvu --kv-unified -no-kvu --no-kv-unified $KV_UNIFIED
        -ctxcp --ctx-checkpoints --swa-checkpoints N $CTX_CHECKPOINTS | -dt --defrag-thold X
        -cms --checkpoint-min-step N $CHECKPOINT_MIN_SPACING_NT | -cram --cache-ram N $CACHE_RAM
        --cache-idle-slots --no-cache-idle-slots $CACHE_IDLE_SLOTS | --cache-reuse N $CACHE_REUSE
        -sps --slot-prompt-similarity X | --keep N | --quantkv N | --useswa | --smartcache [N]
    """,
    Accepted("only --gpu-layers places work on a GPU"): """
        -dev --device NAMES $DEVICE | -ot --override-tensor RULES $OVERRIDE_TENSOR
        -cmoe --cpu-moe $CPU_MOE | -ncmoe --n-cpu-moe N $N_CPU_MOE | --moe-cache-mib N
        --moe-cache-cpu-share X | -ncffn --n-cpu-ffn N $N_CPU_FFN | --op-offload --no-op-offload
        -sm --split-mode MODE $SPLIT_MODE | -ts --tensor-split SHARES [N] $TENSOR_SPLIT
        -mg --main-gpu N $MAIN_GPU | -kvo --kv-offload -nkvo --no-kv-offload $KV_OFFLOAD
        --usecuda --usecublas --usehipblas [MODE] | --usevulkan [N] | --useclblast [N] | --lowvram
        --moecpu [N] | --num-gpus N | --gpus IDS | --max-gpu-memory SIZE
    """,
    Accepted("sayso measures how to draft, and drafts change no reply"): """
        --spec-type KINDS $SPEC_TYPE | --spec-default | -lcs --lookup-cache-static FILE
        -lcd --lookup-cache-dynamic FILE | --spec-draft-n-max N
        --draft --draft-n --draft-max --draftamount N | --spec-draft-n-min N
        --draft-min --draft-n-min N | --spec-draft-n-ubatch N | -cd --ctx-size-draft N
        --spec-draft-p-split --draft-p-split X | --spec-draft-p-min --draft-p-min X
        --spec-draft-sampling KIND | --spec-draft-backend-sampling --no-spec-draft-backend-sampling
        --spec-draft-type-k -ctkd --cache-type-k-draft TYPE | --spec-draft-poll --poll-draft N
        --spec-draft-type-v -ctvd --cache-type-v-draft TYPE | --spec-draft-prio --prio-draft N
        --spec-draft-threads -td --threads-draft N | --spec-draft-cpu-mask -Cd --cpu-mask-draft M
        --spec-draft-threads-batch -tbd --threads-batch-draft N
        --spec-draft-cpu-range -Crd --cpu-range-draft R
        --spec-draft-cpu-strict --cpu-strict-draft N
        --spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft M
        --spec-draft-cpu-strict-batch --cpu-strict-batch-draft N
        --spec-draft-prio-batch --prio-batch-draft N | --spec-draft-poll-batch --poll-batch-draft N
        --spec-draft-override-tensor -otd --override-tensor-draft RULES
        --spec-draft-cpu-moe -cmoed --cpu-moe-draft | --spec-draft-device -devd --device-draft NAMES
        --spec-draft-n-cpu-moe --spec-draft-ncmoe -ncmoed --n-cpu-moe-draft N
        --spec-draft-ngl -ngld --gpu-layers-draft --n-gpu-layers-draft N
        --spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match N
        --spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits N
        --spec-ngram-simple-size-n --spec-ngram-simple-size-m --spec-ngram-simple-min-hits N
        --spec-ngram-map-k-size-n --spec-ngram-map-k-size-m --spec-ngram-map-k-min-hits N
        --spec-ngram-map-k4v-size-n --spec-ngram-map-k4v-size-m --spec-ngram-map-k4v-min-hits N
    """,
    Accepted("sayso has its own log, page and timeouts"): """
        -v --verbose --log-verbose | -lv --verbosity --log-verbosity N $LOG_VERBOSITY
        --log-disable | --log-colors [ON] $LOG_COLORS | --log-prefix --no-log-prefix $LOG_PREFIX
        --log-timestamps --no-log-timestamps $LOG_TIMESTAMPS | --perf --no-perf $PERF
        --ui-config --webui-config JSON $UI_CONFIG | --props $ENDPOINT_PROPS | --tags TAGS $TAGS
        --ui-config-file --webui-config-file FILE $UI_CONFIG_FILE | -to --timeout N $TIMEOUT
        --quiet | --debugmode [N] | --launch | --foreground
    """,
    Accepted("sayso always uses the model's Jinja template"): "--no-jinja $NO_JINJA",
    Accepted("images are encoded on the CPU, at the model's size up to --image-max-tokens"): """
        --mmproj-offload --no-mmproj-offload | -mmdev --mmproj-device NAME
        --image-min-tokens --mtmd-batch-max-tokens N
    """,
    Accepted("they tune a feature that is not in use"): """
        --video-ffmpeg-dir DIR
        --video-fps --video-timestamp-interval N | --tts-lang --tts-voice NAME
        --media-allow-private-urls | --allow-unauthenticated-tools
        --ui-mcp-proxy-allow-private-urls | --models-memory-margin N
    """,
    Refused("sayso speaks plain HTTP; put a proxy with TLS before it"): """
        --ssl-key-file FILE $SSL_KEY_FILE | --ssl-cert-file FILE $SSL_CERT_FILE | --ssl
    """,
    Refused("a proxy before sayso can do that"): """
        --api-prefix PATH $API_PREFIX | --path DIR $STATIC_PATH | --reuse-port $REUSE_PORT
        --cors-methods LIST $CORS_METHODS | --cors-headers LIST $CORS_HEADERS
        --cors-credentials $CORS_CREDENTIALS
        --connect $CONNECT | --connect-code CODE $CONNECT_CODE | --remotetunnel
    """,
    Refused("give --mmproj a file, or name a hub id"): "-mmu --mmproj-url URL $MMPROJ_URL",
    Refused("sayso opens no file for a client, which must send the image"): "--media-path DIR",
    Refused("sayso takes no audio, and makes only text"): """
        --sdmodel --whispermodel --ttsmodel FILE
    """,
    Refused("sayso applies no control vectors"): """
        --control-vector --control-vector-scaled FILE | --control-vector-layer-range START END
    """,
    Refused("sayso runs a model as its file describes it"): """
        --rope-scaling KIND $ROPE_SCALING_TYPE | --override-kv --overridekv RULES | --ropeconfig
        --ple --shard FILES $SHARD | --moeexperts N | --nobostoken | --spm-infill
        --spec-synth-len N $SPEC_SYNTH_LEN | --spec-synth-rates LIST $SPEC_SYNTH_RATES
    """,
    Refused("sayso scales positions as the model's file says", ("1", "1.0")): """
        --rope-scale X $ROPE_SCALE | --rope-freq-scale X $ROPE_FREQ_SCALE
    """,
    Refused("sayso rotates positions as the model's file says", ("0", "-1", "-1.0")): """
        --rope-freq-base X $ROPE_FREQ_BASE | --yarn-orig-ctx N $YARN_ORIG_CTX
        --yarn-ext-factor X $YARN_EXT_FACTOR | --yarn-attn-factor X $YARN_ATTN_FACTOR
        --yarn-beta-slow X $YARN_BETA_SLOW | --yarn-beta-fast X $YARN_BETA_FAST
    """,
    Refused('a reply ends when the context is full; "truncation": "auto" trims a prompt'): """
        --context-shift $CONTEXT_SHIFT
    """,
    Refused("reasoning is always given apart, in reasoning_content", ("auto", "deepseek")): """
        --reasoning-format KIND $THINK
    """,
    Refused("the template decides that; see --chat-template and --chat-template-kwargs"): """
        --reasoning-preserve $REASONING_PRESERVE | --no-reasoning-preserve $NO_REASONING_PRESERVE
        --reasoning-budget-message TEXT $THINK_BUDGET_MESSAGE | --conv-template NAME
        --skip-chat-parsing $SKIP_CHAT_PARSING | --chatcompletionsadapter FILE
    """,
    Refused("escapes such as \\n in a stop or a breaker are always read"): "--no-escape",
    Refused("embeddings always have unit length", ("2",)): "--embd-normalize N",
    Refused("-n sets a default length, and --context-size the limit", ("0",)): "--genlimit N",
    Refused("--cache-dir keeps prefixes on disk, with no call from the client"): """
        --slot-save-path DIR $SLOT_SAVE_PATH
    """,
    Refused("sayso logs no prompts, and saves no stories"): """
        --log-prompts-dir DIR | --savedatafile FILE
    """,
    Refused("sayso runs no tools; its clients do"): """
        --tools NAMES $TOOLS | --tools-runtime KIND $TOOLS_RUNTIME | -ag --agent $AGENT
        --mcp-servers-config FILE $MCP_SERVERS_CONFIG | --mcp-servers-json JSON $MCP_SERVERS_JSON
        --ui-mcp-proxy --webui-mcp-proxy $UI_MCP_PROXY | --websearch
    """,
    Refused("name each model, as a file, a folder or a hub id"): """
        --models-preset FILE $MODELS_PRESET | --embeddingsmodel FILE
        -mu --model-url URL $MODEL_URL | -dr --docker-repo NAME $DOCKER_REPO | --admin
        --embd-gemma-default --fim-qwen-1.5b-default --fim-qwen-3b-default --fim-qwen-7b-default
        --fim-qwen-7b-spec --fim-qwen-14b-spec --fim-qwen-30b-default --gpt-oss-20b-default
        --gpt-oss-120b-default --vision-gemma-4b-default --vision-gemma-12b-default
    """,
    Refused("a model runs on one machine; `sayso cluster` runs replicas"): "--rpc HOSTS $RPC",
    Refused("it is a command of the other program, and starts no server"): """
        -cl --cache-list | --list-devices | --completion-bash | --benchmark | --cli
    """,
}


@dataclass(frozen=True, slots=True)
class PeerFlag:
    names: tuple[str, ...]
    values: tuple[str, ...]
    variables: tuple[str, ...]
    effect: Effect

    @classmethod
    def of(cls, row: str, effect: Effect) -> "PeerFlag":
        words = row.split()
        variables = [word[1:] for word in words if word[0] == "$"]
        return cls(
            tuple(word for word in words if word[0] == "-"),
            tuple(word for word in words if word[0] not in "-$"),
            tuple(v if v.startswith("LLAMA_") else f"LLAMA_ARG_{v}" for v in variables),
            effect,
        )


FLAGS = [PeerFlag.of(row, effect) for row, effect in _APPLIED.items()] + [
    PeerFlag.of(row, effect)
    for effect, rows in _NOT_APPLIED.items()
    for row in rows.strip().replace("\n", "|").split("|")
]
BY_NAME = {name: flag for flag in FLAGS for name in flag.names}
BY_VARIABLE = {name: flag for flag in FLAGS for name in flag.variables}

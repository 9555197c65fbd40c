"""Race sayso against llama-server on one GGUF file, and print a Markdown table."""

import argparse
import signal
import sys
from pathlib import Path

from bench import arguments, ceilings, facts, openvino_peer, results
from bench.contest import Lineup, measure
from bench.errors import BenchError
from bench.workloads import WORKLOADS, Workload


def main() -> int:
    args = parse_arguments()
    # By default SIGTERM skips the clean-up, and would leave the servers running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lineup = Lineup(
        model=args.model,
        threads=args.threads,
        draft=args.model_draft,
        peer_program=args.peer,
        score_python=args.score_peer,
        openvino=args.openvino,
    )
    about = facts.gather(lineup)
    found: list[results.Result] = []
    failures: list[str] = []
    for workload in args.workloads:
        rounds = args.rounds or workload.rounds
        try:
            found.append(measure(lineup, workload, rounds, args.settings.get(workload.name)))
        except BenchError as error:
            failures.append(f"FAILED {workload.name}: {error}")
            print(failures[-1], *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        else:
            # At once, as the machine's speed drifts. Drafts would pass for more bandwidth.
            if workload.name in ("decode", "prefill") and not args.against_itself:
                about |= ceilings.share(args.model, args.threads, found[-1])
            # After every workload, so that an interrupted run keeps its trials.
            if args.json:
                args.json.write_text(results.to_json(about, found))
    print(results.to_markdown(about, found), *failures, sep="\n\n")
    return 1 if failures else 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("model", type=arguments.file, help="the GGUF file that every server loads")
    add(
        "-md",
        "--model-draft",
        type=arguments.file,
        metavar="FILE",
        help="both sides' draft in `answers`",
    )
    rival = parser.add_mutually_exclusive_group(required=True).add_argument
    rival("--peer", type=arguments.program, metavar="PATH", help="llama-server")
    rival(
        "--against-itself",
        action="store_true",
        help="race sayso with drafts in every workload against sayso with --no-speculation",
    )
    add(
        "--openvino",
        type=Path,
        metavar="FOLDER",
        help="race this exported model instead; --peer is then a Python with openvino_genai",
    )
    add(
        "--score-peer",
        type=arguments.program,
        metavar="PATH",
        help="a Python with llama_cpp.server",
    )
    add("--workloads", type=_workloads, metavar="A,B", help=f"default: {', '.join(WORKLOADS)}")
    add("--rounds", type=arguments.positive, metavar="N", help="default: 3, and 1 for score")
    add(
        "--threads",
        type=arguments.positive,
        default=facts.usable_cores(),
        metavar="N",
        help="default: all",
    )
    add("--json", type=Path, metavar="FILE", help="write every round and trial here")
    add(
        "--settings",
        type=_earlier_settings,
        default={},
        metavar="FILE",
        help="skip the trial for workloads in this earlier --json file, and reuse its settings",
    )
    args = parser.parse_args()
    if args.against_itself and (args.openvino or args.score_peer or args.settings):
        parser.error("--against-itself has no peer, and so no peer's settings")
    if args.workloads is None:
        args.workloads = [
            each
            for each in WORKLOADS.values()
            if _has_peer(each, args) and (args.model_draft or not each.uses_draft_model)
        ]
    elif not all(_has_peer(each, args) for each in args.workloads):
        parser.error("score needs --score-peer, and OpenVINO runs only decode, prefill and crowd")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"{args.json.parent} is not a folder")
    return args


def _has_peer(workload: Workload, args: argparse.Namespace) -> bool:
    if args.openvino:
        return workload.name in openvino_peer.WORKLOADS
    return args.against_itself or args.score_peer is not None or not workload.needs_echo


def _workloads(text: str) -> list[Workload]:
    try:
        return [WORKLOADS[name] for name in text.split(",")]
    except KeyError as error:
        raise argparse.ArgumentTypeError(f"{error} is not among {', '.join(WORKLOADS)}") from error


def _earlier_settings(text: str) -> dict[str, str]:
    try:
        return results.settings_in(arguments.file(text).read_text())
    except (ValueError, KeyError, TypeError) as error:
        raise argparse.ArgumentTypeError(f"{text} was not written by --json") from error


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted.")

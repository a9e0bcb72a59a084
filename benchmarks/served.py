"""The report on a chat model behind `transformers serve`, beside that on the same model run here.

python benchmarks/served.py --data test.csv --output_dir runs/served

The server needs the `benchmarks` extra. It gets a copy of the model whose processor cuts no tiles.
"""

import argparse
import io
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from isvqa_hf import ChatPredictor, EndpointPredictor, FunctionPredictor
from isvqa_hf.auditing.endpoint import jpeg_to_send
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.auditing.findings import analyze
from isvqa_hf.auditing.gallery import report_cards
from isvqa_hf.auditing.pages import write_report
from isvqa_hf.auditing.running import Probe
from isvqa_hf.data.sources import read_examples
from isvqa_hf.modeling.backbones.smolvlm.weights import DEFAULT_WEIGHTS

_HOST = "127.0.0.1"


def start_server(model: Path) -> tuple["subprocess.Popen[bytes]", str]:
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [str(Path(sys.executable).with_name("transformers")), "serve", str(model)]
    command += ["--host", _HOST, "--port", str(port), "--dtype", "float32"]
    server = subprocess.Popen(command, stdout=sys.stderr)
    while server.poll() is None:
        with socket.socket() as client:
            if client.connect_ex((_HOST, port)) == 0:
                return server, f"http://{_HOST}:{port}/v1"
        time.sleep(1)
    raise SystemExit("transformers serve did not start.")


def as_sent(photo: Image.Image) -> Image.Image:
    """The photo as a server gets it."""
    return Image.open(io.BytesIO(jpeg_to_send(photo)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--output_dir", required=True, type=Path)
    parser.add_argument("--model", default=DEFAULT_WEIGHTS)
    parser.add_argument("--questions", type=int, default=30, help="drawn at random")
    parser.add_argument("--probe_questions", type=int, default=3)
    args = parser.parse_args()
    examples = random.Random(0).sample(read_examples(args.data), args.questions)
    local = ChatPredictor.from_pretrained(args.model, "cpu", "fp32")
    for part in (local.model.stock, local.processor.stock):
        part.save_pretrained(copy := args.output_dir.absolute() / "model")

    from_jpeg = FunctionPredictor(
        lambda question, photos: "".join(
            found["answer"] for found in local(question, list(map(as_sent, photos)), top_k=1)
        )
    )
    evidence = {
        name: Probe(predictor).fully(name, examples, args.probe_questions)
        for name, predictor in {"here": local, "here_from_jpeg": from_jpeg}.items()
    }
    server, url = start_server(copy)
    try:
        cache = args.output_dir / "replies.sqlite"
        limit = {"max_new_tokens": local.prompting.max_new_tokens}
        served = EndpointPredictor(
            url, str(copy), prompting=limit, concurrency=1, reply_cache=cache
        )
        evidence["served"] = Probe(served).fully("served", examples, args.probe_questions)
    finally:
        server.terminate()

    asked, replies = Questionnaire(examples, None), {}
    print("| | verdict | accuracy | images swapped | images zeroed |\n|---|---|---:|---:|---:|")
    for name, own in evidence.items():
        found = analyze(asked, own)
        write_report(args.output_dir / f"{name}.html", found, report_cards(asked, own), "the data")
        figures = (found.accuracy, *(found.baselines[f"images_{k}"] for k in ("swapped", "zeroed")))
        print(f"| {name} | {found.verdict.headline} | {' | '.join(map(format, figures))} |")
        replies[name] = [*own.answers, *(a for probe in own.probes.values() for a in probe.answers)]
    for name in ("here", "here_from_jpeg"):
        pairs = list(zip(replies[name], replies["served"], strict=True))
        others = [pair for pair in pairs if pair[0] != pair[1]]
        print(f"\n{name}: {len(others)} of {len(pairs)} replies differ from the server's.", *others)


if __name__ == "__main__":
    main()

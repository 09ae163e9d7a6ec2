"""The usual ways to serve a timm model, written as their documentation suggests.

python -m benchmarks.serving.peers litserve SAVED_FOLDER --port 8001
python -m benchmarks.serving.peers onnxruntime MODEL.onnx --port 8001
"""

import argparse

import litserve
import onnxruntime
import timm
import torch
import uvicorn
from fastapi import FastAPI, Request, UploadFile
from PIL import Image

import arfnet_zoo


def top(logits: torch.Tensor, names: list[str]) -> list[dict]:
    scores, indices = logits.softmax(0).topk(5)
    return [{"label": names[i], "score": s} for i, s in zip(indices, scores.tolist(), strict=True)]


def transform_and_names(model: torch.nn.Module) -> tuple:
    config = timm.data.resolve_data_config(pretrained_cfg=model.pretrained_cfg)
    return timm.data.create_transform(**config), arfnet_zoo.class_names(model)


class TimmApi(litserve.LitAPI):
    def __init__(self, folder: str) -> None:
        super().__init__(max_batch_size=16, batch_timeout=0.005)
        self.folder = folder

    def setup(self, device: str) -> None:
        self.model = timm.create_model(f"local-dir:{self.folder}", pretrained=True).eval()
        self.transform, self.names = transform_and_names(self.model)

    def decode_request(self, request: Request) -> torch.Tensor:
        return self.transform(Image.open(request["file"].file).convert("RGB"))

    def predict(self, batch: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode():
            return self.model(batch)

    def encode_response(self, logits: torch.Tensor) -> list[dict]:
        return top(logits, self.names)


def onnxruntime_app(path: str) -> FastAPI:
    app, session = FastAPI(), onnxruntime.InferenceSession(path)
    transform, names = transform_and_names(arfnet_zoo.load(path))

    @app.post("/predict")
    def predict(file: UploadFile) -> list[dict]:
        batch = transform(Image.open(file.file).convert("RGB"))[None].numpy()
        return top(torch.from_numpy(session.run(None, {"images": batch})[0][0]), names)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["litserve", "onnxruntime"])
    parser.add_argument("model")
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    address = {"host": "127.0.0.1", "port": args.port, "log_level": "warning"}
    if args.peer == "litserve":
        server = litserve.LitServer(TimmApi(args.model), accelerator="cpu", timeout=False)
        server.run(**address, generate_client_file=False)
    else:
        uvicorn.run(onnxruntime_app(args.model), **address)

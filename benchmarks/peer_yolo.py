"""What a nano YOLO costs for each picture, in CPU time with decoding and resizing. It prints JSON.

    YOLO_PYTHON benchmarks/peer_yolo.py FOLDER RATE VIDEO...

It runs in an environment of its own, since ultralytics is under the AGPL:

    python3 -m venv yolo
    yolo/bin/pip install "torch<2.14" openvino nncf av opencv-python-headless
    yolo/bin/pip install pyyaml matplotlib pillow requests scipy psutil
    yolo/bin/pip install --no-deps ultralytics torchvision

The weights are random, which costs the same. FOLDER keeps the converted models. The quickest of YOLO11n and YOLO26n, in
int8, bfloat16 and float32, is timed at 640×384 with one thread for each picture. Suppression and tracking are left out.
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "YOLO_CONFIG_DIR": sys.argv[1]}
import av
import cv2
import numpy as np
import openvino as ov

SIZE = 640, 384


def convert(name, folder):
    import nncf
    import torch
    from ultralytics.nn.tasks import DetectionModel

    net = DetectionModel(f"{name}.yaml", verbose=False)
    for _ in range(30):  # gives the normalisation real statistics, without which every activation is nearly 0
        net.train()(torch.rand(2, 3, 96, 160))
    net = net.eval().fuse(verbose=False)
    net.model[-1].export, net.model[-1].format = True, "openvino"
    net(example := torch.rand(1, 3, *SIZE[::-1]))
    steps = ov.preprocess.PrePostProcessor(ov.convert_model(net, example_input=example, input=list(example.shape)))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).scale(255)
    ov.save_model(model := steps.build(), folder / f"{name}-float.xml")
    pictures = list(np.random.default_rng(0).integers(0, 256, (4, 1, *SIZE[::-1], 3), np.uint8))
    ov.save_model(nncf.quantize(model, nncf.Dataset(pictures), subset_size=4), folder / f"{name}-int8.xml")


def quickest(folder):
    timed, picture = [], np.zeros((1, *SIZE[::-1], 3), np.uint8)
    for name in ("yolo11n", "yolo26n"):
        if not (folder / f"{name}-int8.xml").exists():
            convert(name, folder)
        for weights, precision in ((weights, each) for weights in ("int8", "float") for each in ("f32", "bf16")):
            settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": precision, "ENABLE_CPU_PINNING": False}
            request = ov.Core().compile_model(folder / f"{name}-{weights}.xml", "CPU", settings).create_infer_request()
            request.infer(picture)
            began_s = time.process_time()
            for _ in range(20):
                request.infer(picture, share_inputs=True, share_outputs=True)
            timed.append(((time.process_time() - began_s) / 20, f"{name}, {weights} weights, {precision}", request))
    return min(timed, key=lambda each: each[0])


def main(folder, rate, *videos):
    Path(folder).mkdir(exist_ok=True)
    network_s, name, request = quickest(Path(folder))
    cv2.setNumThreads(1)
    pictures, began_s = 0, time.process_time()
    for video in videos:
        with av.open(video) as container:
            tick = None
            for frame in container.decode(video=0):
                if tick != (tick := int(frame.time * float(rate) + 1e-6)):
                    picture = cv2.resize(frame.to_ndarray(format="rgb24", threads=1), SIZE)
                    request.infer(picture[None], share_inputs=True, share_outputs=True)
                    pictures += 1
    each_ms = 1000 * (time.process_time() - began_s) / pictures
    print(json.dumps({"model": name, "network_ms": 1000 * network_s, "pictures": pictures, "ms": each_ms}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Prints the probabilities of exported folders, as a server without JAX would compute them."""

import json
import sys


def main(task, folder, onnx_folder, inputs):
    import onnxruntime
    import transformers
    from PIL import Image
    from scipy.special import softmax

    classify = transformers.pipeline(task, folder)
    names = [name for _, name in sorted(classify.model.config.id2label.items())]
    scores = ({each["label"]: each["score"] for each in row} for row in classify(inputs, top_k=9))
    found = {"pipeline": [[row[name] for name in names] for row in scores]}
    if onnx_folder:
        if task == "image-classification":
            processor = transformers.pipeline(
                task, folder, image_processor=onnx_folder
            ).image_processor
            batch = processor([Image.open(path) for path in inputs], return_tensors="np")
        else:
            tokenizer = transformers.AutoTokenizer.from_pretrained(onnx_folder)
            batch = tokenizer(inputs, padding=True, return_tensors="np")
        session = onnxruntime.InferenceSession(f"{onnx_folder}/model.onnx")
        found["onnx"] = softmax(session.run(["logits"], dict(batch))[0], axis=1).tolist()
    print(json.dumps(found))


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(["jax", "flax", "rdbench_jax"]))  # Importing them fails.
    main(*json.loads(sys.argv[1]))

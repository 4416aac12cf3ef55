from tests.fake_data import edit, write_mnist

CONFIG = "cmnist_did"
ESSENTIAL = "mnist/train-images-idx3-ubyte"


def write(root):
    write_mnist(root / "mnist")
    return {}


def change_test(root):
    edit(root / "mnist/t10k-images-idx3-ubyte", lambda content: content[:16] + content[:15:-1])

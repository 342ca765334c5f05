import pytest


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    import transformers as t

    t.set_seed(0)
    folder = tmp_path_factory.mktemp("resnet")
    config = t.ResNetConfig(embedding_size=16, hidden_sizes=[16] * 4, depths=[1] * 4, layer_type="basic")
    t.ResNetModel(config).save_pretrained(folder)
    t.ConvNextImageProcessorPil().save_pretrained(folder)
    return str(folder)

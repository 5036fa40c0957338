"""The training frameworks of the slow suite. Each function returns an environment's `bin`."""

from support.environments import site_packages, with_packages


def deepspeed():
    return with_packages("deepspeed", "deepspeed==0.20.3")


def ray():
    # Before raising this, check that the `offline_ray` fixture still keeps Ray on localhost.
    return with_packages("ray", "ray==2.61.0")


def hugging_face():
    """Transformers and LLaMA-Factory, less the web interface and the audio models."""
    pinned = "transformers==5.6.0 accelerate==1.11.0 datasets==4.0.0 peft==0.18.1 trl==0.24.0"
    others = "torchdata==0.11.0 omegaconf fire pillow matplotlib sentencepiece protobuf httpx av"
    bin_ = with_packages(
        "hugging-face",
        *f"{pinned} {others} requests scipy einops pydantic".split(),
        without_dependencies=("llamafactory==0.9.5",),
    )
    # LLaMA-Factory imports it and text models never use it. PyPI's needs a CUDA build of torch.
    (site_packages(bin_.parent) / "torchaudio.py").touch()
    return bin_


def lightning_and_trainer():
    packages = "lightning==2.6.6", "accelerate==1.11.0", "transformers==5.6.0"
    return with_packages("lightning", *packages)

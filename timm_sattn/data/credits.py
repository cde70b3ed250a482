"""What is known of the public data sets: their credit, terms and metric."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Credit:
    title: str
    #: The first word of its recipes' names.
    family: str
    citation: str
    metric: str = "top1"
    non_commercial: bool = False


_CIFAR = "Krizhevsky, *Learning Multiple Layers of Features from Tiny Images*, 2009."
_AIRCRAFT = (
    "Maji, Kannala, Rahtu, Blaschko and Vedaldi, *Fine-Grained Visual Classification of "
    "Aircraft*, 2013. The photographs are for non-commercial research only."
)
_DIGITS = "Alpaydin and Kaynak, *Optical Recognition of Handwritten Digits*, UCI, 1998."
_MNIST = "LeCun, Cortes and Burges, *The MNIST Database of Handwritten Digits*, 1998."

KNOWN = {
    "mnist": Credit("MNIST", "mnist", _MNIST),
    "mnist-translated": Credit("Translated MNIST", "mnist", _MNIST),
    "mnist-cluttered": Credit("Cluttered MNIST", "mnist", _MNIST),
    "mnist-strings": Credit("MNIST strings", "mnist", _MNIST),
    "cifar10": Credit("CIFAR-10", "cifar10", _CIFAR),
    "cifar100": Credit("CIFAR-100", "cifar100", _CIFAR),
    "digits": Credit("Digits", "digits", _DIGITS),
}


def credit_of(name: str) -> Credit:
    """The credit of a recognised data set. `aircraft20` is 20 of Aircraft's 100 variants."""
    if name in KNOWN:
        return KNOWN[name]
    variants = name.removeprefix("aircraft")
    title = f"Aircraft-{variants}" if variants else "FGVC-Aircraft"
    return Credit(title, "aircraft", _AIRCRAFT, "mean_per_class", non_commercial=True)

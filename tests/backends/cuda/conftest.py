import pytest
from backends.cuda.cards import CARDS, open_card


@pytest.fixture(params=CARDS)
def cuda(request):
    return open_card(request.param)

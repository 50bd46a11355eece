"""A cache for figures of a segment or a request, which must not keep a whole session alive."""

import weakref
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def weak_lru_cache(maxsize: int) -> Callable[[Function], Function]:
    """Works as `lru_cache` does, but holds only a weak reference to the first argument."""

    def decorate(function: Function) -> Function:
        @lru_cache(maxsize)
        def by_reference(reference: weakref.ref[Any], *arguments: Any) -> Any:
            return function(reference(), *arguments)

        @wraps(function)
        def cached(owner: Any, *arguments: Any) -> Any:
            return by_reference(weakref.ref(owner), *arguments)

        return cast(Function, cached)

    return decorate

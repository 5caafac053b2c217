// A slider for a numeric filter. Its stops are quantiles of the listed books, so each step changes the list.
const SLIDER_STEP_COUNT = 100;
const MAX_SLIDER_SAMPLE = 2000;

class FilterSlider {
  // `name` is the URL parameter. An upper bound is unset at the right end, and a lower bound at the left.
  constructor(name, { isUpperBound = false } = {}) {
    Object.assign(this, { name, isUpperBound, element: getElement(`gems-${name}-slider`) });
    this.element.oninput = () => {
      const index = this.element.valueAsNumber;
      const isUnset = index === (isUpperBound ? this.stops.length - 1 : 0);
      router.navigateDebounced({ [name]: isUnset ? null : this.stops[index] });
    };
  }

  // `rows` are the books before any numeric filter, and `bound` is the filter's value.
  show(rows, getValue, bound) {
    const stride = Math.ceil(rows.length / MAX_SLIDER_SAMPLE) || 1;
    const sample = Float64Array.from({ length: Math.ceil(rows.length / stride) }, (_, index) =>
      getValue(rows[index * stride]),
    ).sort();
    const quantiles = Array.from(
      { length: SLIDER_STEP_COUNT + 1 },
      (_, step) => sample[Math.round((step / SLIDER_STEP_COUNT) * (sample.length - 1))],
    );
    this.stops = [...new Set(quantiles)];
    const countStops = (test) => this.stops.filter(test).length;
    this.element.max = this.stops.length - 1;
    this.element.disabled = this.stops.length === 1;
    this.element.value = this.isUpperBound
      ? countStops((stop) => stop <= bound) - 1
      : countStops((stop) => stop < bound);
    this.element.ariaValueText = router.getParameter(this.name) || "any";
  }
}

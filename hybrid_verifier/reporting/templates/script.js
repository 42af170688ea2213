"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
{% include "elements.js" %}

{% include "sequences.js" %}

{% include "case.js" %}

{% include "bands.js" %}

{% include "table.js" %}

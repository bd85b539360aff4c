data {
  int y_rows;
  vector[y_rows] y;
}
transformed data {
  vector[y_rows] squares = square(y);
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
  vector[y_rows] z;
}
model {
  vector[y_rows] h = sigma * z;
  h[1] /= sqrt(1 - square(phi));
  for (t in 2:y_rows) {
    h[t] += phi * h[t - 1];
  }
  mu ~ cauchy(0, 10);
  sigma ~ cauchy(0, 5);
  z ~ std_normal();
  target += -0.5 * (y_rows * mu + sum(h) + dot_product(squares, exp(-mu - h)));
}

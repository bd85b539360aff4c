data {
  int y_rows, y_columns;
  matrix[y_rows, y_columns] y;
}
transformed data {
  vector[y_rows] captures = y * rep_vector(1, y_columns);
  array[y_rows] int order = sort_indices_asc(captures);
  int missed = 0;
  for (n in 1:y_rows) {
    missed += captures[n] == 0;
  }
  array[missed] int unseen = order[1:missed];
  array[y_rows - missed] int seen = order[(missed + 1):y_rows];
}
parameters {
  real<lower=0, upper=1> omega;
  real<lower=0, upper=5> sigma;
  vector<lower=0, upper=1>[y_columns] p;
  vector[y_rows] z;
}
model {
  vector[y_columns] base = logit(p);
  vector[y_rows] effect = sigma * z;
  vector[y_rows] present = log(omega) + y * base + captures .* effect;
  for (t in 1:y_columns) {
    present -= log1p_exp(base[t] + effect);
  }
  z ~ std_normal();
  target += sum(present[seen]);
  target += missed * log1m(omega) + sum(log1p_exp(present[unseen] - log1m(omega)));
}

// Solves one problem with Ceres and prints its measurements as JSON.
//
//   ceres KIND FILE LINEAR_SOLVER SECONDS
//
// It solves again until SECONDS have been spent, and reports the least processor time.
// FILE holds tables of doubles, each after its two dimensions: the parameters, then the records.

#include <ceres/ceres.h>
#include <ceres/rotation.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <string>

using Table = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <typename T, int N>
using Vector = Eigen::Matrix<T, N, 1>;
template <int N>
using Weights = Eigen::Map<const Eigen::Matrix<double, N, N, Eigen::RowMajor>>;

extern "C" char* openblas_get_corename();

Table Read(std::istream& file) {
  double shape[2];
  file.read(reinterpret_cast<char*>(shape), sizeof shape);
  Table table(static_cast<int>(shape[0]), static_cast<int>(shape[1]));
  file.read(reinterpret_cast<char*>(table.data()), table.size() * sizeof(double));
  return table;
}

struct PlanarEdge {
  const double* data;  // x, y, angle, and then the weights.

  template <typename T>
  bool operator()(const T* a, const T* b, T* residual) const {
    const T c = cos(a[2]), s = sin(a[2]), x = b[0] - a[0], y = b[1] - a[1];
    const T turn = b[2] - a[2] - data[2];
    const Vector<T, 3> error(c * x + s * y - data[0], c * y - s * x - data[1],
                             turn - 2 * M_PI * floor(turn / (2 * M_PI) + 0.5));
    Eigen::Map<Vector<T, 3>>{residual} = Weights<3>(data + 3).lazyProduct(error);
    return true;
  }
};

struct SpatialEdge {
  const double* data;  // A position, a quaternion with w first, and then the weights.

  template <typename T>
  bool operator()(const T* a, const T* b, T* residual) const {
    const T a_inverse[] = {a[3], -a[4], -a[5], -a[6]}, b_inverse[] = {b[3], -b[4], -b[5], -b[6]};
    const T apart[] = {b[0] - a[0], b[1] - a[1], b[2] - a[2]};
    const T measured[] = {T(data[3]), T(data[4]), T(data[5]), T(data[6])};
    T position[3], back[4], turn[4];
    ceres::UnitQuaternionRotatePoint(a_inverse, apart, position);
    ceres::QuaternionProduct(b_inverse, a + 3, back);
    ceres::QuaternionProduct(measured, back, turn);
    Vector<T, 6> error;
    for (int i = 0; i < 3; ++i) {
      error[i] = position[i] - data[i];
      error[3 + i] = 2.0 * turn[1 + i];
    }
    Eigen::Map<Vector<T, 6>>{residual} = Weights<6>(data + 7).lazyProduct(error);
    return true;
  }
};

struct Sighting {
  const double* pixel;

  template <typename T>
  bool operator()(const T* camera, const T* point, T* residual) const {
    T seen[3];
    ceres::AngleAxisRotatePoint(camera, point, seen);
    const T depth = seen[2] + camera[5];
    const T x = -(seen[0] + camera[3]) / depth, y = -(seen[1] + camera[4]) / depth;
    const T radius = x * x + y * y;
    const T scale = camera[6] * (1.0 + radius * (camera[7] + camera[8] * radius));
    residual[0] = scale * x - pixel[0];
    residual[1] = scale * y - pixel[1];
    return true;
  }
};

// Many points share a residual block, which spares Ceres its overhead for each.
struct Readings {
  static constexpr int kMost = 512;
  const double* data;  // x and y, for each point.
  int count;

  template <typename T>
  bool operator()(const T* curve, T* residual) const {
    for (int i = 0; i < count; ++i) {
      residual[i] = curve[0] * exp(-curve[1] * data[2 * i]) + curve[2] - data[2 * i + 1];
    }
    return true;
  }
};

// Each record starts with its rows in the two tables of parameters.
template <typename Residual, int kRows, int kFirst, int kSecond>
void AddPairs(ceres::Problem& problem, const Table& records, Table& first, Table& second) {
  for (int i = 0; i < records.rows(); ++i) {
    problem.AddResidualBlock(new ceres::AutoDiffCostFunction<Residual, kRows, kFirst, kSecond>(
                                 new Residual{&records(i, 2)}),
                             nullptr, &first(static_cast<int>(records(i, 0)), 0),
                             &second(static_cast<int>(records(i, 1)), 0));
  }
}

ceres::Solver::Summary SolveOnce(const std::string& kind, const char* path,
                                 ceres::Solver::Options options) {
  std::ifstream file(path, std::ios::binary);
  Table first = Read(file), second = kind == "bundle" ? Read(file) : Table(), records = Read(file);
  ceres::Problem problem;
  if (kind == "planar") {
    AddPairs<PlanarEdge, 3, 3, 3>(problem, records, first, first);
    problem.SetParameterBlockConstant(first.data());
  } else if (kind == "spatial") {
    AddPairs<SpatialEdge, 6, 7, 7>(problem, records, first, first);
    auto* pose = new ceres::ProductManifold<ceres::EuclideanManifold<3>, ceres::QuaternionManifold>;
    for (int i = 0; i < first.rows(); ++i) problem.SetManifold(&first(i, 0), pose);
    problem.SetParameterBlockConstant(first.data());
  } else if (kind == "bundle") {
    AddPairs<Sighting, 2, 9, 3>(problem, records, first, second);
    // Ceres is told to eliminate the points, which spares it the search.
    auto groups = std::make_shared<ceres::ParameterBlockOrdering>();
    options.linear_solver_ordering = groups;
    for (int i = 0; i < second.rows(); ++i) groups->AddElementToGroup(&second(i, 0), 0);
    for (int i = 0; i < first.rows(); ++i) groups->AddElementToGroup(&first(i, 0), 1);
  } else {
    for (int i = 0; i < records.rows(); i += Readings::kMost) {
      const int count = std::min<int>(Readings::kMost, records.rows() - i);
      problem.AddResidualBlock(new ceres::AutoDiffCostFunction<Readings, ceres::DYNAMIC, 3>(
                                   new Readings{&records(i, 0), count}, count),
                               nullptr, first.data());
    }
  }
  ceres::Solver::Summary summary;
  const std::clock_t began = std::clock();
  ceres::Solve(options, &problem, &summary);
  summary.total_time_in_seconds = static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
  return summary;
}

int main(int, char** argv) {
  ceres::Solver::Options options;
  const std::string solver = argv[3];  // Such as SPARSE_SCHUR/EIGEN_SPARSE.
  const size_t slash = solver.find('/');
  CHECK(ceres::StringToLinearSolverType(solver.substr(0, slash), &options.linear_solver_type));
  if (slash != solver.npos) {
    const std::string library = solver.substr(slash + 1);
    CHECK(ceres::StringToSparseLinearAlgebraLibraryType(
              library, &options.sparse_linear_algebra_library_type) ||
          ceres::StringToDenseLinearAlgebraLibraryType(library,
                                                       &options.dense_linear_algebra_library_type));
  }
  options.max_num_iterations = 1000;
  options.num_threads = 1;
  options.logging_type = ceres::SILENT;

  ceres::Solver::Summary best = SolveOnce(argv[1], argv[2], options);
  for (double spent = best.total_time_in_seconds; spent < std::stod(argv[4]);) {
    const ceres::Solver::Summary summary = SolveOnce(argv[1], argv[2], options);
    spent += summary.total_time_in_seconds;
    if (summary.total_time_in_seconds < best.total_time_in_seconds) best = summary;
  }
  std::printf(
      R"({"seconds": %.9g, "cost": %.17g, "iterations": %d, "converged": %s, "blas": "%s"})",
      best.total_time_in_seconds, best.final_cost, best.num_linear_solves,
      best.termination_type == ceres::CONVERGENCE ? "true" : "false", openblas_get_corename());
}
